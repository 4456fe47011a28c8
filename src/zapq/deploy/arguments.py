"""Checks on the policy and the file that a user names, made before any long work."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from zapq.errors import UsageError
from zapq.files import replacing
from zapq.training import Policy

_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


def require_policy(policy: Any, caller: str) -> None:
    if not isinstance(policy, Policy):
        raise UsageError(f"{caller} takes a policy, such as run.policy, not {policy!r}.")


def destination(path: str | Path, suffixes: Sequence[str]) -> Path:
    """`path`, if it names a file with one of `suffixes` in a folder that exists or can."""
    path = Path(path).expanduser()
    with _reporting_failures(path):
        if path.suffix.lower() not in suffixes or path.is_dir():
            endings = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"
            raise UsageError(f"Cannot write {path}: name a file that ends in {endings}.")
        if not (parent := next(filter(Path.exists, path.absolute().parents))).is_dir():
            raise UsageError(f"Cannot write {path}: {parent} is not a folder.")
    return path


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """`replacing`, in a folder that is made if need be."""
    with _reporting_failures(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            yield partial


@contextmanager
def _reporting_failures(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # Other errors, such as an environment's while it is filmed, keep their own words.
        named = Path(str(error.filename).removesuffix(".partial")).absolute()
        if error.errno not in _NO_ROOM and not path.absolute().is_relative_to(named):
            raise
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
