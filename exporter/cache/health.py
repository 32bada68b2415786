"""Times how long a workload has been healthy. That takes a watch, and no pods."""

from core.model.progress import Progress
from core.pacing.facts import Watched


def observe(watched: Watched, old: Progress | None, new: Progress, now: float) -> Watched:
    """`old` is None when something may have happened unseen: at a start, after a gap, at a roll."""
    if old is None:
        return Watched(new.healthy, now, looked_at=watched.looked_at)
    if old.needs_a_person and not new.needs_a_person:
        watched = watched._replace(resumed_at=now)
    # At zero replicas it is as healthy as before, but all that its old pods had is gone.
    has_emptied = new.healthy and not new.wanted and bool(old.wanted or not old.healthy)
    # Each write of a Deployment's record is a new generation, and says nothing of its pods.
    if (new.healthy == watched.is_healthy and not has_emptied) or not new.is_observed:
        return watched
    return watched._replace(is_healthy=new.healthy, since=now, flipped_at=now)
