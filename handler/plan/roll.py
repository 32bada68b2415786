"""Plans a roll: its markers, and the record that describes it."""

from collections.abc import Sequence

from msgspec.structs import replace

from core.following.dialects.reloader import without_old_variables
from core.following.markers import Marker, marked, value_in
from core.kube.kinds import Json
from core.model.record import RELOADING, Entry, Pending, Record, Roll
from core.model.workload import fingerprint, meaning_of
from core.pacing import outcomes, standing
from core.pacing.cap import rollout_deadline
from core.pacing.facts import UNKNOWN
from core.pacing.needs import Need, is_repair
from core.pacing.restarts import RELOAD, Restart
from handler.plan import in_place, staged
from handler.plan.decision import Decision
from handler.plan.deferral import changes_in
from handler.plan.question import Question
from handler.plan.restore import earlier_template
from handler.read.compare import describe

# Seconds for one that waits to take a place that has expired, before its holder can have it anew.
_HANDOVER = 10


def plan_roll(asked: Question, need: Need, pending: Pending) -> Decision:
    snapshot, restart, old = asked.snapshot, asked.restart, need.record
    changes = changes_in(asked, pending)
    reason = describe(snapshot, changes)
    if snapshot.policy.reload:
        if obstacle := in_place.obstacle(asked, old, pending):
            reason += f"; its pods are restarted, since {obstacle}"
        else:
            restart, reason = RELOAD, f"{reason}; its pods reload in place"
    markers = asked.markers(changes) if restart.marks else []
    template = (earlier_template(asked, old) or _marked(asked, markers)) if markers else None
    pods = asked.pods() if restart.evicts else UNKNOWN
    limit = asked.settings.flap_limit
    counted = [at for at in old.recent if limit and at > asked.now - limit.seconds]
    roll = _roll(asked, need, pending, restart, markers, template)
    written = replace(
        old,
        sources={
            k: staged.entry_after_roll(need, pending, k, replace(entry, adopted=""))
            for k, entry in _entries(asked, old, pending, restart).items()
        },
        rolls=old.rolls + 1,
        recent=(*counted, asked.now)[-(limit.rolls if limit else 1) :],
        before=snapshot.workload.template if restart.changes_template else "",
        stale="",
        pending=None,
        notified=None,
        evicting=() if pods is UNKNOWN else tuple(sorted(pod.uid for pod in pods)),
        roll=roll,
    )
    return Decision(
        "rolled",
        reason,
        record=written,
        changes=changes,
        markers=tuple(markers),
        template=template,
        roll_id=asked.roll_id,
        evicts=restart.evicts,
        reloads=restart is RELOAD,
        restart=restart,
        repairs=roll.repairs or is_repair(snapshot.workload, old, pending),
    )


def _entries(asked: Question, old: Record, pending: Pending, restart: Restart) -> dict[str, Entry]:
    """The roll's pods will start after all these contents were read."""
    entries = standing.after_roll(asked.snapshot.workload, old, pending.sources)
    if asked.snapshot.workload.kind.runs_jobs:
        return {label: standing.without_times(entry) for label, entry in entries.items()}
    makes_pods = restart is not RELOAD
    return {k: replace(e, rolled=makes_pods and bool(e.since)) for k, e in entries.items()}


def _marked(asked: Question, markers: Sequence[Marker]) -> Json:
    workload = asked.snapshot.workload

    def would_revive(template: Json) -> bool:
        """Until a rollout is complete, an earlier revision may have pods with any content."""
        progress = workload.progress
        if (
            not asked.restart.changes_template
            or progress.phase == "complete"
            or not progress.wanted
        ):
            return False
        return fingerprint(template) == asked.old.before or asked.lookups.has_revision(template)

    snapshot = asked.snapshot
    # Where an apply would remove a variable, and so start a rollout, it goes with this roll.
    has_variables = any(marker.container is not None for marker in markers)
    is_at_risk = snapshot.owners.forbids_variables or (workload.kind.optional and not has_variables)
    kept = () if is_at_risk else snapshot.following.follows
    tidied = without_old_variables(snapshot.template, kept, workload.key.namespace, snapshot.owners)
    template = marked(tidied, markers, asked.old.rolls + 1, would_revive)
    if workload.kind.names_revisions:
        (template.get("metadata") or {}).pop("name", None)
    return template


def _roll(
    asked: Question,
    need: Need,
    pending: Pending,
    restart: Restart,
    markers: Sequence[Marker],
    template: Json | None,
) -> Roll:
    workload, old = asked.snapshot.workload, need.record
    how = asked.snapshot.policy.reload if restart is RELOAD else None
    bakes = [*need.bakes.values(), old.roll.bake if old.roll and outcomes.is_baking(old) else 0]
    roll = Roll(
        asked.roll_id,
        asked.now,
        pending.since,
        pending.sources,
        pending.keys,
        workload.template,
        meaning=workload.meaning,
        bake=max(bakes),
        forced=need.is_forced,
        writers=pending.writers,
        reload=RELOADING if restart is RELOAD else "",
        command=how.fingerprint if how else "",
        began=_place_held_since(asked, old),
    )
    if template and asked.restart.changes_template:
        differing = (
            marker.name
            for marker in markers
            if value_in(template, marker.name) != value_in(asked.snapshot.template, marker.name)
        )
        name = next(differing, "")
        roll = replace(
            roll,
            template=fingerprint(template),
            meaning=workload.meaning and meaning_of(template),
            generation=0 if workload.template_from else workload.generation + 1,
            marker=name,
            marked=value_in(template, name),
        )
    return outcomes.begun(workload, old, roll, asked.settings)


def _place_held_since(asked: Question, old: Record) -> float:
    settings = asked.settings
    if not (settings.max_concurrent_rollouts and old.roll):
        return 0
    until = rollout_deadline(asked.snapshot.workload, old, bool(settings.max_failed_rollouts))
    return (old.roll.began or old.roll.at) if until and asked.now < until + _HANDOVER else 0
