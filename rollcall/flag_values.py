"""Reads the values of flags. Each raises ValueError with the cause."""

import csv
import math
from collections.abc import Callable, Sequence

from core.base import values
from core.base.errors import quoted
from core.config.settings import FlapLimit
from core.kube import kinds

Texts = Sequence[str]
"""The values of a flag, one for each time that it was given."""


def text(given: Texts) -> str:
    return given[-1]


def boolean(given: Texts) -> bool:
    if (value := values.go_bool(given[-1].strip() or "false")) is None:
        raise ValueError(f"{quoted(given[-1])} is neither true nor false")
    return value


def unless_false(given: Texts) -> bool:
    return given[-1].strip().lower() == "auto" or boolean(given)


def enabled(given: Texts) -> bool:
    """Reloader takes any other word in its variables for "off", so none is an error here."""
    return given[-1].strip().lower() in ("enabled", "true", "t", "1")


def entries(given: Texts) -> tuple[str, ...]:
    """Each occurrence is a CSV record, as for Reloader."""
    try:
        rows = csv.reader((line for one in given for line in one.splitlines()), strict=True)
        return tuple(filter(None, (cell.strip() for row in rows for cell in row)))
    except csv.Error as error:
        raise ValueError(f"it is not a list separated by commas: {error}") from None


def one_of(*options: str) -> Callable[[Texts], str]:
    return lambda given: _option(given[-1], options)


def some_of(*options: str) -> Callable[[Texts], tuple[str, ...]]:
    return lambda given: tuple(dict.fromkeys(_option(entry, options) for entry in entries(given)))


def _option(word: str, options: Sequence[str]) -> str:
    if word.strip().lower() not in options:
        raise ValueError(f"{quoted(word)} is not one of {', '.join(options)}")
    return word.strip().lower()


def namespaces(given: Texts) -> tuple[str, ...]:
    for name in entries(given):
        if not values.is_namespace(name):
            raise ValueError(f"{quoted(name)} is not the name of a namespace")
    return tuple(dict.fromkeys(entries(given)))


def annotation(given: Texts) -> str:
    if not values.is_key(given[-1].strip()):
        raise ValueError(f"{quoted(given[-1])} is not an annotation key")
    return given[-1].strip()


def seconds(least: float, most: float) -> Callable[[Texts], float]:
    def read(given: Texts) -> float:
        try:
            value = float(given[-1])
        except ValueError:
            value = values.duration(given[-1])
        if math.isnan(value) or not least <= value <= most:
            raise ValueError(f"{quoted(given[-1])} is not between {least:g}s and {most:g}s")
        return value

    return read


def number(least: int, most: int) -> Callable[[Texts], int]:
    def read(given: Texts) -> int:
        word = given[-1].strip()
        if not (word.isdecimal() and len(word) < 10 and least <= int(word) <= most):
            raise ValueError(f"{quoted(word)} is not a whole number from {least} to {most}")
        return int(word)

    return read


def flap_limit(given: Texts) -> FlapLimit | None:
    rolls, slash, period = given[-1].partition("/")
    if rolls.strip() == "0":
        return None
    if not slash or not values.duration(period):
        raise ValueError(f"{quoted(given[-1])} is not rolls/period, such as 20/10m, or 0")
    return FlapLimit(number(1, 1000)([rolls]), values.duration(period))


def custom_kinds(given: Texts) -> tuple[kinds.Kind, ...]:
    found = tuple(dict.fromkeys(map(kinds.parse_custom, entries(given))))
    for kind in found:
        if sum(other.slug == kind.slug for other in found) > 1:
            raise ValueError(f"two kinds are named {kind.kind}; put another name before =")
    return found


def url(given: Texts) -> str:
    """The message leaves the URL out, since it may hold a credential."""
    from core.cloudevents.sink import check_url

    return check_url(given[-1])
