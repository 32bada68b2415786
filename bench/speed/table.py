"""Prints results as the rows of a Markdown table."""

from collections.abc import Mapping

_COLUMNS = ("bare writes", "Reloader", "Rollcall")


def heading() -> None:
    print(
        f"| Work | {' | '.join(_COLUMNS)} | Reloader / Rollcall | Goal |\n{'|-' * 6}|", flush=True
    )


def compared(work: str, results: Mapping[str, float], unit: str, goal: float | None) -> None:
    """`goal` is the least that Reloader's figure divided by Rollcall's should be."""
    cells = [f"{results[name]:.4g} {unit}".strip() if name in results else "" for name in _COLUMNS]
    ratio = results["Reloader"] / results["Rollcall"] if "Reloader" in results else None
    verdict = f"{goal:g}x: {judged(ratio >= goal)}" if ratio and goal else ""
    print(
        f"| {work} | {' | '.join(cells)} | {f'{ratio:.2f}x' if ratio else ''} | {verdict} |",
        flush=True,
    )


def alone(work: str, result: str, goal: str = "", met: bool = True) -> None:
    print(f"| {work} | | | {result} | | {f'{goal}: {judged(met)}' if goal else ''} |", flush=True)


def judged(met: bool) -> str:
    return "met" if met else "MISSED"
