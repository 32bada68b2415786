"""Rolls an Argo Rollout whose pod template is a Deployment's (`workloadRef`)."""

import dataclasses

from msgspec.structs import replace

from core import kinds, record
from core.api import Api
from core.follow import Follow
from core.interest import interest_of
from core.kinds import dig
from core.policy import policy_of
from core.settings import Settings
from handler import patch
from handler.case import Case
from handler.decision import Decision
from handler.reader import Live

ROLLED_FOR = "rollcall/rolled-for"
"""Two objects cannot share a patch, so the Deployment notes which roll it was marked for."""


def roll(
    api: Api, settings: Settings, lender: Live | None, case: Case, decision: Decision
) -> Decision:
    """Marks the Deployment if that is needed. Returns what is left to write on the Rollout."""
    if lender is None or _rolls_itself(settings, lender, case, decision):
        return _record_only(case, decision)
    if decision.template is None:
        return decision
    found, key = lender.object, lender.workload.key
    if dig(found, "metadata", "annotations", ROLLED_FOR) == decision.roll_id:
        return _record_only(case, decision)
    operations = patch.conditions(found, ROLLED_FOR)
    operations += patch.annotate(found, ROLLED_FOR, decision.roll_id)
    operations += patch.for_template(kinds.DEPLOYMENT, found, decision.template)
    api.patch(kinds.DEPLOYMENT, key.namespace, key.name, operations)
    return dataclasses.replace(decision, template=None)


def _rolls_itself(settings: Settings, lender: Live, case: Case, decision: Decision) -> bool:
    """Whether the Deployment is marked for these changes as a consumer in its own right."""
    deployment = lender.workload
    interest = interest_of(deployment, settings)
    own = record.read(deployment.record_text, deployment.uid)
    if own is None or policy_of(deployment, {}, settings).action in ("notify", "evict"):
        return False
    for change in decision.changes:
        source, entry = case.sources[change.source], own.sources.get(case.label(change.source))
        follow = interest.judge(change.source, source.traits if source else None)
        if (
            not isinstance(follow, Follow)
            or not follow.rolls_on(change.verb)
            or follow.keys not in (None, case.following.follows[change.source].keys)
            or entry is None
            or (source and entry.adopted == source.version)  # it opted in after the change
        ):
            return False
    return True


def _record_only(case: Case, decision: Decision) -> Decision:
    """With no `before`: the template that was read may be marked already, or be so only later."""
    written = decision.record and record.sealed(
        replace(decision.record, before=""), case.keys.current
    )
    return dataclasses.replace(decision, method="", template=None, record=written)
