"""Names the slips of copying and pasting, which PyYAML's own messages do not explain."""

import io
import re
from itertools import islice

import yaml


def lines_near(error: yaml.MarkedYAMLError, content: bytes) -> dict[int, str]:
    """By number, the lines that may hold the mistake. The parser often stops one line late."""
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    start = error.context_mark.line + 1 if error.context_mark else line
    return {number: _line(content, number) for number in (start, max(line - 1, 1), line)}


def slip_in(lines: dict[int, str]) -> tuple[int, str] | None:
    """The line, and what is wrong with it. It never quotes the text, which may be secret."""
    last = max(lines)
    if re.match(r" *\t", lines[last]):
        return last, "it is indented with a tab, and YAML takes only spaces"
    for number, text in lines.items():
        if text.startswith("```"):
            return number, "it has a Markdown fence (```); take that line out"
        if "\xa0" in text:
            return number, "it has a no-break space; replace that with a plain one"
    return None


def _line(content: bytes, number: int) -> str:
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", errors="replace")
    return next(islice(lines, number - 1, None), "")
