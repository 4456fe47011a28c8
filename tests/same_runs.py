"""Comparing runs bit for bit."""

import numpy as np
import pandas as pd


def assert_same_run(found, expected):
    np.testing.assert_equal(found.last_policy.arrays(), expected.last_policy.arrays())
    np.testing.assert_equal(found.policy.arrays(), expected.policy.arrays())
    untimed = (
        run.metrics.drop(columns=["seconds", "steps_per_second"]) for run in (found, expected)
    )
    pd.testing.assert_frame_equal(*untimed, check_exact=True, check_dtype=False)
    assert found.result() | {"seconds": 0} == expected.result() | {"seconds": 0}
