"""Durations have Go's syntax, though the library that reads them takes more."""

import pytest

from core.base.values import duration


def test_durations():
    texts = ["0", " +1h30m ", "1.5s", ".5m", "250ms", "8784h"]
    assert list(map(duration, texts)) == [0, 5400, 1.5, 30, 0.25, 366 * 86400]


def test_what_is_no_duration():
    for text in ("", "5", "5 m", "-1s", "1d", "5mm", "1.2.3s", "9" * 50_000 + "s"):
        with pytest.raises(ValueError, match="is not a duration"):
            duration(text)
