"""Settings as flags."""

import argparse
import re
from collections.abc import Iterable
from functools import partial
from typing import Any

from zapq.cli.parsing import Parser, literal
from zapq.settings import Setting, Settings, describe


def add_settings(parser: Parser, defaults: Settings, title: str, skip: Iterable[str] = ()) -> None:
    """A flag for each setting. Only the flags that are given appear in the parsed arguments."""
    group = parser.add_argument_group(title)
    for name, setting in describe(type(defaults)).items():
        if name in skip:
            continue
        options: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
        if setting.kinds != (bool,):
            options = {"type": partial(setting_value, setting), "metavar": _metavar(setting)}
        help = f"{setting.help} (default: {shown(getattr(defaults, name))})".replace("%", "%%")
        group.add_argument(setting.flag, default=argparse.SUPPRESS, help=help, **options)


def given_settings(arguments: argparse.Namespace, cls: type[Settings]) -> dict[str, Any]:
    """The settings among the parsed arguments, with the parts that they name imported."""
    described = describe(cls)
    given = vars(arguments).items()
    return {name: described[name].imported(value) for name, value in given if name in described}


def setting_value(setting: Setting, text: str) -> Any:
    if text in setting.names:
        return text
    value = literal(text)
    # 50,000 is a number where one number is wanted, not the pair (50, 0).
    if tuple[int, ...] not in setting.kinds and re.fullmatch(r"\d{1,3}(,\d{3})+", text):
        return int(text.replace(",", ""))
    return value


def _metavar(setting: Setting) -> str:
    options = [*setting.names, *["FILE.py:NAME"] * setting.takes_part]
    if options:
        return "|".join(options)
    if setting.unit:
        return setting.unit.upper().replace(" ", "_")
    return {int: "N", float: "X", str: "TEXT"}.get(setting.kinds[0], "N,N")


def shown(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return "unset" if value is None else str(value)
