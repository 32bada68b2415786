"""Rolls an Argo Rollout whose pod template is a Deployment's (`workloadRef`)."""

import dataclasses

from msgspec.structs import replace

from core.config.settings import Settings
from core.following.follow import Follow
from core.following.interest import interest_of
from core.kube import kinds
from core.kube.api import Api
from core.kube.kinds import dig
from core.model import record
from core.model.sources import version_of
from core.model.workload import fingerprint
from core.pacing.policy import policy_of
from core.pacing.restarts import MARKER
from handler.plan import patch
from handler.plan.decision import Decision
from handler.read.reader import Live
from handler.read.snapshot import Snapshot

ROLLED_FOR = "rollcall/rolled-for"
"""Two objects cannot share a patch, so the Deployment notes which roll it was marked for."""


def roll(
    api: Api, settings: Settings, referenced: Live, snapshot: Snapshot, decision: Decision
) -> Decision:
    """Marks the Deployment if that is needed. Returns what is left to write on the Rollout."""
    found, key = referenced.object, referenced.workload.key
    is_marked = dig(found, "metadata", "annotations", ROLLED_FOR) == decision.roll_id
    if is_marked or _rolls_itself(settings, referenced, snapshot, decision):
        # With no `before`: the template that was read is marked already.
        unmarked = {"template": referenced.workload.template, "marker": "", "marked": ""}
        return dataclasses.replace(_with(snapshot, decision, "", unmarked), restart=None)
    if decision.template is None:
        return decision
    operations = patch.conditions(kinds.DEPLOYMENT, found, ROLLED_FOR)
    operations += patch.annotate(found, ROLLED_FOR, decision.roll_id)
    operations += MARKER.patch(kinds.DEPLOYMENT, found, decision.template, 0)
    stored = api.patch(kinds.DEPLOYMENT, key.namespace, key.name, operations)
    template = fingerprint(dig(stored, *kinds.DEPLOYMENT.template))
    return _with(snapshot, decision, referenced.workload.template, {"template": template})


def _rolls_itself(
    settings: Settings, referenced: Live, snapshot: Snapshot, decision: Decision
) -> bool:
    """Whether the Deployment is marked for these changes as a consumer in its own right."""
    deployment = referenced.workload
    interest = interest_of(deployment, settings)
    own = record.read(deployment.record_text, deployment.uid)
    policy = policy_of(deployment, {}, settings)
    if own is None or policy.notifies or policy.evicts:
        return False
    # Only a roll that a person asked for does not wait for the Deployment's own.
    is_early = decision.record and decision.record.roll and decision.record.roll.forced
    for change in decision.changes:
        source, entry = (
            snapshot.sources[change.source],
            own.sources.get(snapshot.label(change.source)),
        )
        follow = interest.judge(change.source, source.traits if source else None)
        rollouts = snapshot.following.follows[change.source]
        if (
            not isinstance(follow, Follow)
            or not follow.rolls_on(change.verb)
            or follow.keys not in (None, rollouts.keys)
            or not {*follow.ignored} <= {*rollouts.ignored}
            or entry is None
            or (source and entry.adopted == source.version)  # it opted in after the change
            or (is_early and (own.pending or entry.version != version_of(source)))
        ):
            return False
    return True


def _with(snapshot: Snapshot, decision: Decision, before: str, roll: dict[str, str]) -> Decision:
    written = decision.record
    if written and written.roll:
        written = replace(written, before=before, roll=replace(written.roll, **roll))
        written = record.sealed(written, snapshot.keys.current)
    return dataclasses.replace(decision, template=None, record=written)
