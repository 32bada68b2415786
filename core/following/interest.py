"""All that one workload asks for, across the dialects."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from core.base import limits, values
from core.base.hashes import short_hash
from core.config.settings import RESTARTED_AT, Settings
from core.following import source_lists
from core.following.dialects import kubepkg, reloader, resource_watcher, wave
from core.following.follow import Follow, Request, Roll
from core.following.markers import Marker, restarted_at
from core.model.sources import IGNORE_KEYS, SourceRef, Traits
from core.model.workload import Workload

TRACK_KEYS = "rollcall/track-keys"
DIALECTS: dict[str, Callable[[Workload, Settings], Request | None]] = {
    reloader.NAME: reloader.request,
    kubepkg.NAME: kubepkg.request,
    wave.NAME: wave.request,
}


@dataclass(frozen=True, slots=True)
class Following:
    """An interest, resolved against the sources that exist."""

    follows: Mapping[SourceRef, Follow]
    problems: tuple[str, ...]
    patterns: str
    """A fingerprint of the patterns, if there are any."""
    rests_on_record: bool = False
    """A source in another namespace is gone, and only the record shows that it had consented."""

    def __bool__(self) -> bool:
        """Whether the workload should have a record."""
        return bool(self.follows or self.problems or self.patterns)


@dataclass(frozen=True, slots=True)
class Interest:
    requests: Mapping[str, Request]
    """By dialect. The first that follows a source decides how."""
    track_keys: bool = False
    ignore_keys: str = ""

    def __bool__(self) -> bool:
        return bool(self.requests)

    @property
    def named(self) -> set[SourceRef]:
        return {ref for request in self.requests.values() for ref in request.named}

    @property
    def searched_kinds(self) -> set[str]:
        return {kind for request in self.requests.values() for kind in request.patterns}

    def judge(self, ref: SourceRef, traits: Traits | None) -> Follow | str:
        """The follow, or why there is none. `traits` is None for a source that does not exist.

        What the source's own lists say is left to `resolve`.
        """
        if traits and Traits.UNSELECTED in traits:
            return "the source does not match --resource-label-selector"
        refusals = []
        for request in self.requests.values():
            verdict = request.judge(ref, traits)
            if isinstance(verdict, str):
                refusals.append(verdict)
                continue
            if self.track_keys and verdict.use and verdict.use.container is not None:
                verdict = replace(verdict, keys=verdict.use.keys)
            if self.ignore_keys:
                return verdict.ignoring(source_lists.ignored_keys({IGNORE_KEYS: self.ignore_keys}))
            return verdict
        return "; ".join(filter(None, refusals)) or "the workload has not opted in"

    def may_follow(self, ref: SourceRef) -> bool:
        """Whether it depends on the source itself, which is then worth reading."""
        return isinstance(self.judge(ref, None), Follow)

    def resolve(
        self,
        existing: Iterable[SourceRef],
        recorded: Iterable[SourceRef],
        traits: Callable[[SourceRef], Traits | None],
        annotations: Callable[[SourceRef], Mapping[str, str]] = lambda _: {},
        is_trusted: Callable[[], bool] = lambda: True,
    ) -> Following:
        """Named and `recorded` sources are followed even while absent, others only if present.

        An absent source cannot consent to a follower in another namespace, so there the record has
        to be trusted. A forged one would otherwise show which sources exist.
        """
        recorded, rests_on_record = set(recorded), False
        lasting = self.named | recorded
        problems = [problem for request in self.requests.values() for problem in request.problems]
        problems += source_lists.problems_with_keys(self.ignore_keys) if self.ignore_keys else ()
        follows: dict[SourceRef, Follow] = {}
        for ref in sorted({*existing, *lasting}):
            if not isinstance(asked := self.judge(ref, None), Follow):
                continue
            if len(follows) == limits.SOURCES_PER_WORKLOAD:
                problems.append(
                    f"the limit is {limits.SOURCES_PER_WORKLOAD} sources for a workload; "
                    "those last in the alphabet are not followed"
                )
                break
            found, lists = traits(ref), annotations(ref)
            if (home := asked.asks_consent_for) and not source_lists.consents(lists, home):
                if not (found is None and ref in recorded and is_trusted()):
                    problems.append(source_lists.no_consent(ref.label(home), home))
                    continue
                rests_on_record = True
            verdict = self.judge(ref, found)
            if isinstance(verdict, Follow) and (found is not None or ref in lasting):
                follows[ref] = verdict.ignoring(source_lists.ignored_keys(lists))
        patterns = [sorted(r.patterns.items()) for r in self.requests.values() if r.patterns]
        hashed = short_hash(repr(patterns)) if patterns else ""
        return Following(follows, tuple(problems), hashed, rests_on_record)

    def markers(self, roll: Roll) -> list[Marker]:
        if roll.uses(RESTARTED_AT):
            return [restarted_at(roll.template, roll.now)]
        markers = []
        for dialect, request in self.requests.items():
            if changed := [follow for follow in roll.changed if follow.dialect == dialect]:
                followed = [follow for follow in roll.followed if follow.dialect == dialect]
                markers += request.markers(replace(roll, changed=changed, followed=followed))
        return markers


NO_INTEREST = Interest({})


def interest_of(workload: Workload, settings: Settings) -> Interest:
    if workload.exempt:
        return NO_INTEREST
    readers = {name: DIALECTS[name] for name in settings.dialects} | {
        resource_watcher.NAME: resource_watcher.request
    }
    requests = {
        name: found for name, read in readers.items() if (found := read(workload, settings))
    }
    if not requests:
        return NO_INTEREST
    asked = values.go_bool(workload.annotations.get(TRACK_KEYS, "").strip())
    track_keys = settings.track_keys if asked is None else asked
    return Interest(requests, track_keys, workload.annotations.get(IGNORE_KEYS, ""))


def recorded_sources(labels: Iterable[str], home: str) -> list[SourceRef]:
    return [ref for label in labels if (ref := SourceRef.from_label(label, home))]
