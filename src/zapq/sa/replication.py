"""Many independent runs of one experiment, on all cores."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import ArrayLike

from zapq.machine import usable_cores
from zapq.sa.checks import checked_count


def replicate(
    run: Callable[[np.random.Generator], ArrayLike],
    runs: int,
    *,
    seed: int = 0,
    threads: int | None = None,
) -> np.ndarray:
    """Stack the results of `run` over independent generators, whatever the number of threads.

    Args:
        run: one experiment, given its own generator, which is derived from `seed`.
        threads: by default one a core. They gain only where `run` is mostly compiled code.

    Returns:
        [runs, ...] the results.
    """
    runs = checked_count(runs, "runs")
    pool = ThreadPoolExecutor(threads or usable_cores())
    try:
        return np.array(list(pool.map(run, np.random.default_rng(seed).spawn(runs))))
    finally:
        pool.shutdown(cancel_futures=True)
