"""The Warnings for a roll that the cluster blocks, and for harm to a workload that waits."""

from collections.abc import Iterator

from core.model.record import Record, Roll
from core.model.workload import WorkloadKey
from core.pacing import outcomes


def for_write(key: WorkloadKey, old: Record, new: Record) -> Iterator[tuple[str, str]]:
    """The reason and message of each that is news in the record `new`."""
    roll, known = new.roll, old.roll and (old.roll.id, old.roll.cause)
    if roll and roll.is_open and roll.cause and (roll.id, roll.cause) != known:
        yield blocked(key, roll, roll.cause)
    if new.pending and (harm := outcomes.harm_of(new)) and not outcomes.harm_of(old):
        yield (
            "ConsumerHarmed",
            f"{key} waits for its restart for {', '.join(new.pending.sources)}, but a pod has "
            f"started on the new content and failed: {harm}",
        )


def blocked(key: WorkloadKey, roll: Roll, cause: str) -> tuple[str, str]:
    sources = ", ".join(roll.sources)
    return "RolloutBlocked", f"The restart of {key} for {sources} is blocked: {cause}"
