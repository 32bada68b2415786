"""Links, anchors and paths in the manual lead somewhere, and so do references to the manual."""

import re
import subprocess
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).resolve().parents[1]

FENCED = re.compile(r"^ *(`{3,}|~{3,}).*?^ *\1 *$", re.MULTILINE | re.DOTALL)
CODE = re.compile(r"(`+)[^`]+?\1")
HEADING = re.compile(r"^#{1,6} +(.+?)[ #]*$", re.MULTILINE)
INLINE_LINK = re.compile(r"\]\(<?([^\s()<>]+)>?(?: +\"[^\"]*\")?\)")
LINK_DEFINITION = re.compile(r"^\[[^\]^]+\]: +(\S+)", re.MULTILINE)

SOURCE_PATH = re.compile(r"`((?:core|exporter|handler|rollcall|chart|tests)/[\w/]*(?:/|\.\w+))`")
PAGE_NAME = re.compile(r"(?<![\w/])(docs/[\w-]+\.md)(?:#([\w-]+))?")
MANUAL = sorted(ROOT.glob("docs/*.md"))


def pages():
    """A copy of the source may have no Git, and a new page may not be tracked yet."""
    found = {ROOT / "README.md", *ROOT.glob("docs/**/*.md")}
    if (ROOT / ".git").exists():
        tracked = subprocess.check_output(["git", "ls-files", "-z", "*.md"], cwd=ROOT, text=True)
        found |= {ROOT / name for name in tracked.split("\0")}
    return sorted(page for page in found if page.is_file())


def anchors(page):
    """As GitHub makes them. A repeated heading gets a number."""
    seen = Counter()
    for heading in HEADING.findall(FENCED.sub("", page.read_text(encoding="utf-8"))):
        slug = re.sub(r"[^\w -]", "", INLINE_LINK.sub("", heading).lower()).replace(" ", "-")
        yield f"{slug}-{seen[slug]}" if seen[slug] else slug
        seen[slug] += 1


def broken_links(page):
    text = CODE.sub("", FENCED.sub("", page.read_text(encoding="utf-8")))
    for link in (*INLINE_LINK.findall(text), *LINK_DEFINITION.findall(text)):
        url = urlsplit(link)
        if url.scheme or url.netloc:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        has_anchor = url.fragment and target.suffix == ".md"
        if not target.exists() or (has_anchor and unquote(url.fragment) not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", pages(), ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_resolves(page):
    assert list(broken_links(page)) == []


def test_the_check_finds_what_is_broken_and_nothing_else(tmp_path):
    (tmp_path / "b.md").write_text("# It's `--on`\n## Twice\n## Twice\n```sh\n# comment\n```\n")
    page = tmp_path / "a.md"
    page.write_text(
        "# Top\n"
        "[a](#top) [`b`](b.md#its---on) [c](b.md#twice-1) [d](https://example.com/x.md) [e](.)\n"
        "`[code](no.md)`\n```\n[fenced](no.md)\n```\n"
        "[f](gone.md) [g](#gone) [`h`](b.md#comment) [two\nlines](b.md#twice-2)\n"
        "[i]: lost.md\n"
    )
    expected = ["gone.md", "#gone", "b.md#comment", "b.md#twice-2", "lost.md"]
    assert list(broken_links(page)) == expected


def test_the_readme_leads_to_every_page():
    linked = set(INLINE_LINK.findall((ROOT / "README.md").read_text()))
    assert {f"docs/{page.name}" for page in MANUAL} - linked == set()


def test_every_source_path_in_the_manual_exists():
    named = {path for page in MANUAL for path in SOURCE_PATH.findall(page.read_text())}
    assert "rollcall/cli.py" in named
    assert {path for path in named if not (ROOT / path).exists()} == set()


def test_every_page_that_the_source_or_the_chart_names_exists():
    folders = ("core", "exporter", "handler", "rollcall", "chart", "examples", "bench", "tests")
    named = {
        reference
        for folder in folders
        for file in (ROOT / folder).rglob("*")
        if file.suffix in (".py", ".yaml", ".tpl", ".txt", ".json")
        for reference in PAGE_NAME.findall(file.read_text(errors="replace"))
    }
    assert ("docs/record.md", "") in named
    for page, anchor in named:
        assert (ROOT / page).exists(), page
        assert not anchor or anchor in anchors(ROOT / page), f"{page}#{anchor}"
