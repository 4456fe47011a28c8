"""Names that a package imports only when they are first used."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def load_on_use(package: str, homes: dict[str, str]) -> Callable[[str], Any]:
    """A `__getattr__` for `package`'s submodules, and for the names that `homes` places in them."""

    def load(name: str) -> Any:
        if name not in homes:
            if name.isidentifier() and name[0] != "_" and find_spec(f"{package}.{name}"):
                return import_module(f"{package}.{name}")
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{homes[name]}"), name)

    return load
