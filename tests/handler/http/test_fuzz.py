"""Seeded fuzzing. ROLLCALL_FUZZ_EXAMPLES=5000 makes a long run, with a new seed each time."""

import copy
import json
from contextlib import suppress

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from core.base import limits
from core.base.errors import RollcallError
from core.config import rules_file
from core.config.settings import AnnotationNames, Settings
from core.model import record
from core.pacing import window
from handler.http.trust import Trust, Verifier
from tests.handler.http.events import LONG_RUN, SEEDED, STRUCTURED, watcher_rules
from tests.model.promises import record_of
from tests.model.world import World
from tests.support.manifests import AUTO

ODD_VALUES = [
    *(None, True, False, 0, -1, 1.5, 2**35, 2**62, 10**30, "", " ", "/", "\0", "\ud800", "é" * 900),
    *("absent", "deleted", "updated", "sha256:", "hmac-sha256:0:0", "0001-01-01T00:00:00+23:59"),
    *([], {}, [[]], [None], [""], {"": ""}, {"a": {"rv": ""}}),
]


def paths(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths(value[key], (*path, key))


def mutations(sample):
    """The sample with a few members replaced or removed. Noise rarely gets past the first check."""

    def mutate(changes):
        result = copy.deepcopy(sample)
        for (*parents, last), value in changes:
            with suppress(LookupError, TypeError):
                holder = result
                for key in parents:
                    holder = holder[key]
                if value is ...:
                    del holder[last]
                else:
                    holder[last] = copy.deepcopy(value)
        return result

    change = st.tuples(
        st.sampled_from(list(paths(sample))[1:]), st.sampled_from([..., *ODD_VALUES])
    )
    return st.lists(change, min_size=1, max_size=3).map(mutate)


def spliced(text):
    """The bytes with a stretch replaced by noise."""
    noise = st.binary(max_size=4) | st.sampled_from([b"&a ", b"*a", b"<<: ", b"!!", b"\n- ", b"["])
    cuts = st.tuples(st.integers(0, len(text)), st.integers(0, 8), noise)
    return cuts.map(lambda cut: text[: cut[0]] + cut[2] + text[cut[0] + cut[1] :])


def phrases(*words):
    return st.lists(st.sampled_from(words) | st.text(max_size=2), max_size=6).map("".join)


def sample_events(source, workload):
    seen = {"version": "1", "change": "updated", "adoptedLate": True, "carried": True}
    hint = {"workload": workload.subject, "state": "", "sources": {"secret/a": seen}}
    hint |= {"quiet": True, "baseline": '{"v":1}', "contested": True, "namespaceVersion": "1"}
    common = {"specversion": "1.0", "id": "1", "source": "tests", "subject": source.subject}
    common |= {"time": "2026-01-02T03:04:05Z", "datacontenttype": "application/json"}
    common |= {"dataschema": "urn:a", "traceparent": "00-ab-cd-01", "rollcalldryrun": "false"}
    reference = {"kind": "Secret", "namespace": source.ns.name, "name": source.name}
    ping = {"rollcall": "sync", "namespaces": [source.ns.name]}
    return [
        common | {"type": "dev.rollcall.secret.updated", "data": {"consumers": [hint]}},
        common | {"type": "dev.rollcall.workload.changed", "subject": workload.subject},
        common | {"type": "dev.rollcall.secret.deleted", "data_base64": "e30="},
        common | {"type": "dev.knative.apiserver.ref.update", "apiversion": "v1", **reference},
        common | {"type": "dev.knative.apiserver.resource.add", "data": reference},
        common | {"type": "dev.knative.sources.ping", "data": ping},
    ]


def in_binary_mode(event):
    headers = {
        "Content-Type" if name == "datacontenttype" else f"ce-{name}": ascii(value).strip("'")
        for name, value in event.items()
        if name not in ("data", "data_base64")
    }
    return headers, json.dumps(event["data"]) if "data" in event else ""


def test_no_request_is_answered_with_a_server_error(ns, in_process, monkeypatch):
    monkeypatch.setattr(Verifier, "trust_in", lambda *_: Trust.SENDER)  # so that hints are read
    source = ns.secret()
    workload = ns.deployment(uses=[source], annotations=AUTO)
    samples = sample_events(source, workload)
    events = st.one_of(*map(mutations, samples))
    bodies = events.map(json.dumps) | spliced(json.dumps(samples[0]).encode())
    client, statuses = in_process(), set()

    @settings(SEEDED, max_examples=LONG_RUN or 250)
    @given(
        events.map(in_binary_mode) | bodies.map(lambda body: (STRUCTURED, body)),
        st.sampled_from(["", "", "report", "dry-run=1", "dry-run=%ff"]),
    )
    def post(request, query):
        answer = client.post("/", headers=request[0], data=request[1], query_string=query)
        statuses.add(answer.status_code)
        assert answer.status_code in (200, 204, 400, 413, 415), answer.text
        assert "unexpected" not in answer.text
        assert answer.status_code == 200 or len(answer.data) <= limits.ERROR_BYTES

    post()
    assert {200, 204, 400} <= statuses
    assert workload.record
    assert workload.rolls <= 1


WINDOWS = st.tuples(
    st.sampled_from(["", "Mon-Fri ", "sat,SUN ", "Fri-Mon ", "Mon- ", ", "]),
    st.sampled_from(["00:00", "2:30", "23:59", "24:00", "99:59"]),
    st.sampled_from(["-", " - ", "\N{EN DASH}"]),
    st.sampled_from(["00:00", "02:45", "3:00", "24:00"]),
    st.sampled_from(["", " Europe/Berlin", " Pacific/Apia", " Europe", " tzdata", " leapseconds"])
    | phrases(" ", "Etc/", "..", "GMT+1"),
).map("".join)
ANNOTATIONS = st.dictionaries(
    st.sampled_from(
        [
            *vars(AnnotationNames()).values(),
            AnnotationNames().exclude("secret"),
            *(f"rollcall/{name}" for name in ("delay", "max-delay", "window", "freeze")),
            *(f"rollcall/{name}" for name in ("after", "action", "track-keys")),
            *(f"reload.octohelm.tech/{name}" for name in ("configmap", "secret")),
            *(f"wave.pusher.com/{name}" for name in ("update-on-config-change", "extra-secrets")),
        ]
    ),
    st.sampled_from(["true", "app", "notify", "evict", "deployment/app", "8760h", "1ns", ".*"])
    | phrases("app", ",", "/", ".", "*", "(", "[", "\\", "{9,99}", "\\C", "(?i)", "1", "s", "h")
    | WINDOWS,
    max_size=5,
)


@SEEDED
@given(ANNOTATIONS, st.sampled_from(["env-vars", "annotations"]))
def test_with_any_annotations_both_programs_come_to_rest(annotations, strategy):
    options = Settings(dialects=("reloader", "kubepkg", "wave"), reload_strategy=strategy)
    world = World(options, annotations)
    world.settle()
    assert world.promises.rolls == 0
    world.edit("secrets")
    world.settle()
    assert world.promises.rolls <= 1


@SEEDED
@given(WINDOWS, st.integers(1_200_000_000, 4_000_000_000))
def test_a_window_is_refused_or_opens_within_two_weeks(text, now):
    try:
        parsed = window.parse(text)
    except ValueError as error:
        assert "such as" in str(error) or "two different times" in str(error)
        return
    if opening := parsed.next_opening(now):
        assert now < opening < now + 15 * 86400
        assert parsed.next_opening(opening) is None


def _full_record():
    entry = {"rv": "1", "digest": "sha256:0", "keys": ["key"], "parts": "abcd", "adopted": "1"}
    entry |= {"previous": ["a"], "mixed": True, "members": {"a": "1"}}
    pending = {"sources": {"secret/app": "updated"}, "since": 1, "last": 1, "reason": "delay"}
    pending |= {"detail": "a", "until": 2, "template": "a"}
    sources = {"configmap/app": entry, "secret/app": dict(entry), "selection/a/b": {"rv": "1"}}
    found = {"v": 1, "uid": "", "serial": 1, "sources": sources, "rolls": 1, "recent": [1.0]}
    texts = dict.fromkeys(("before", "stale", "patterns", "warned", "seal"), "a")
    return found | texts | {"pending": pending, "evicting": ["a"]}


RECORD = _full_record()


def settles_on_a_readable_record(text):
    world = World(Settings())
    found = world.workload("deployments")
    found["metadata"]["annotations"][record.ANNOTATION] = text
    world.server.put("deployments", found)
    world.promises.books["deployments"].doubts = 1  # if it is valid, it may call for a roll
    world.settle()
    written = record_of(world.workload("deployments"))
    try:
        assert record.read(written, found["metadata"]["uid"]) is not None
    except record.NewerRecordError:
        assert written == text
    assert world.promises.rolls <= 1


@SEEDED
@given(
    mutations(RECORD).map(json.dumps)
    | spliced(json.dumps(RECORD).encode()).map(lambda text: text.decode(errors="replace"))
)
def test_any_record_is_repaired_or_left_alone(text):
    settles_on_a_readable_record(text)


def test_a_record_with_its_counters_at_their_maximum_stays_readable():
    settles_on_a_readable_record(json.dumps(RECORD | {"serial": 2**62, "rolls": 2**62}))


RULES = watcher_rules("shop", "app in (a, b),!c")


@SEEDED
@given(
    mutations(RULES).map(lambda rules: json.dumps(rules).encode())
    | spliced(yaml.safe_dump(RULES).encode())
    | phrases("a", " in ", "(", ")", ",", "!", "=", ">", "1", "/").map(
        lambda label: json.dumps(watcher_rules("shop", label)).encode()
    )
)
def test_watcher_rules_are_usable_or_refused_with_their_place(content):
    try:
        rules = rules_file.parse(content, "rules.yaml")
    except RollcallError as error:
        assert str(error).startswith("rules.yaml")
        return
    for rule in rules:
        assert rule.name
        for action in rule.actions:
            assert action.labels.matches({"app": "a"}) in (True, False)
