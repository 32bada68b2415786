"""Every annotation that Rollcall reads: where it belongs, and what a misspelt one stands for.

A workload's annotation that is in `policy.ON_WORKLOADS` needs nothing here, and `policy_of` checks
its value. A test names any other annotation of the source code that is missing.
"""

import difflib
import re
import unicodedata
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Literal

from core.config.settings import AnnotationNames
from core.following import interest
from core.following.dialects import kubepkg, reloader, wave
from core.kube import kinds
from core.kube.kinds import Kind
from core.model import history, record, reload_note, sources, workload
from core.model.sources import KUBEPKG_SWITCH
from core.pacing import freeze, policy
from handler.report import kube_events

Place = Literal["workload", "template", "source", "namespace"]
Syntax = Literal[
    "boolean", "true", "patterns", "names", "enabled", "strategy", "own",
    "keys", "namespaces", "stages", "duration", "on-failure", "text",
]  # fmt: skip

_FAMILY = re.compile(
    r"reload.*stakater|stakater.*reload|^rollcall(\.[\w.]+)?/|reload\.octohelm\.tech|^wave\.pusher\."
)
_TYPO = 0.88
# Kubernetes allows a prefix of 253 characters, a slash, and a name of 63.
_LONGEST_KEY = 317


@dataclass(frozen=True)
class Term:
    places: tuple[Place, ...]
    syntax: Syntax = "own"
    """With `own`, the code in `core` that reads the value also reports a malformed one."""
    dialect: str = ""
    opts_in: bool = False
    source_kind: str = ""
    only_on: tuple[Kind, ...] = ()
    lists: str = ""
    """The kind of source that its value names."""


@cache
def terms(names: AnnotationNames) -> dict[str, Term]:
    own: tuple[Place, ...] = ("workload",)
    either: tuple[Place, ...] = ("workload", "template")
    found = {
        names.auto: Term(either, "boolean", reloader.NAME, opts_in=True),
        names.search: Term(either, "true", reloader.NAME, opts_in=True),
        names.match: Term(("source",), "true", reloader.NAME),
        names.ignore: Term(("source",), "true", reloader.NAME),
        names.pause_period: Term(either, only_on=(kinds.DEPLOYMENT,)),
        names.rollout_strategy: Term(own, "strategy", only_on=(kinds.ROLLOUT,)),
        KUBEPKG_SWITCH: Term(("source",), "enabled", kubepkg.NAME),
        wave.OPT_IN: Term(own, "true", wave.NAME, opts_in=True, only_on=kinds.APPS),
    }
    for kind in kinds.SOURCES:
        found[names.named(kind)] = Term(either, "patterns", reloader.NAME, True, kind, lists=kind)
        found[names.typed_auto(kind)] = Term(either, "boolean", reloader.NAME, True, kind)
        found[names.exclude(kind)] = Term(either, "names", reloader.NAME, lists=kind)
    for kind, key in kubepkg.LISTS.items():
        found[key] = Term(own, "own", kubepkg.NAME, True, kind, kinds.APPS, kind)
    for kind, key in wave.EXTRAS.items():
        found[key] = Term(own, "own", wave.NAME, False, kind, kinds.APPS, kind)
    for key in (interest.TRACK_KEYS, *policy.ON_WORKLOADS):
        found[key] = Term(either)
    for key in policy.ON_NAMESPACES:
        found[key] = Term((*either, "namespace"))
    found[workload.RUN_SUSPENDED] = Term(either, only_on=(kinds.CRON_JOB,))
    found[sources.IGNORE_KEYS] = Term((*either, "source"), "keys")
    found[sources.FOLLOWERS] = Term(("source",), "namespaces", reloader.NAME)
    found[sources.STAGES] = Term(("source", "namespace"), "stages")
    found[sources.BAKE] = Term(("source", "namespace"), "duration")
    found[sources.ON_FAILURE] = Term(("source", "namespace"), "on-failure")
    found[freeze.REASON] = Term((*either, "namespace"), "text")
    return found


def is_written_by_a_tool(key: str, names: AnnotationNames) -> bool:
    return key.startswith("rollcall/rejected") or key in (
        record.ANNOTATION,
        workload.REPLACES,
        workload.REPLACEMENT,
        kube_events.STATE,
        sources.RESUME,
        sources.UNDONE,
        reload_note.ANNOTATION,
        history.LABEL,
        history.CHANGE,
        history.OUTCOME,
        policy.RESTART,
        names.paused_at,
        reloader.LAST_RELOADED_FROM,
        kubepkg.SOURCE_HASH,
        wave.CONFIG_HASH,
        "reloader.stakater.com/meta-info",
        "rollcall/rolled-for",
        "rollcall/failed-rollouts",
        "rollcall/rollouts",
        "rollcall/run-for",
        "rollcall/undelivered",
        "wave.pusher.com/scheduling-disabled",
    )


def is_in_the_family(key: str) -> bool:
    """Its prefix is one that only Rollcall, or a tool that it stands in for, has a use for."""
    return bool(_FAMILY.search(key[:_LONGEST_KEY].lower()))


def looks_like_an_annotation(key: str) -> bool:
    """Whether a key is meant as one, wherever it stands. The name of Reloader's image is not."""
    prefix, _, name = key.partition("/")
    return ("." in prefix or bool(name)) and "/" not in name and is_in_the_family(f"{prefix}/")


def meant(key: str, names: AnnotationNames) -> str | None:
    """The annotation that an unknown key resembles."""
    return _closest(key.strip()[:_LONGEST_KEY].lower(), names)


@lru_cache(maxsize=4096)
def _closest(text: str, names: AnnotationNames) -> str | None:
    known = terms(names)
    if not is_in_the_family(text):
        return next(iter(difflib.get_close_matches(text, known, 1, _TYPO)), None)
    # The long shared prefixes make all keys alike, so the last part has to be close as well.
    last = _last_part(text)
    alike = [k for k in known if difflib.get_close_matches(last, [_last_part(k)], 1, 0.7)]
    found = difflib.get_close_matches(text, alike, 1, 0.5)
    return next(iter(found or difflib.get_close_matches(text, known, 1, 0.93)), None)


def _last_part(key: str) -> str:
    return re.split(r"[./]", key)[-1]


@lru_cache(maxsize=256)
def kind_meant(kind: str, api_version: str) -> str | None:
    """The right spelling of a kind that Kubernetes would refuse, such as `Configmap`."""
    known = {
        one.kind.lower(): one.kind
        for one in (*kinds.SOURCES.values(), kinds.NAMESPACES, *kinds.BUILT_IN)
        if one.api_version == api_version
    }
    close = difflib.get_close_matches(unicodedata.normalize("NFKC", kind).lower(), known, 1, _TYPO)
    return known[close[0]] if close and known[close[0]] != kind else None
