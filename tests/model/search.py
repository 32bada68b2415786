"""Random stories for the fleet. A story is its flags and its steps, as text.

    python -m tests.model.search FIRST_SEED COUNT [staged | undo]

prints each story that breaks a promise, cut down to the steps that matter.
"""

import random
import sys

from core.config.settings import FlapLimit, Settings
from tests.model.fleet import Fleet
from tests.model.promises import BrokenPromiseError

_FLAGS = {
    "cap": lambda number: {"max_concurrent_rollouts": number},
    "max_failed": lambda number: {"max_failed_rollouts": number},
    "quiet": lambda number: {"quiet_period": number},
    "flap_limit": lambda number: {"flap_limit": FlapLimit(number, 600)},
}
# W and V stand for workloads, S for a source and P for a watch.
_EDITS = "edit S, edit S, edit one, edit S crash, edit S crash, edit S hang, revert S, revert S"
_TOPICS = {
    "holds": "set W freeze true, set W freeze, set W freeze soon, set shop freeze true,"
    "set shop freeze, window W, set W delay 20s, pause_period W, remove S, restart W",
    "order": "after W V, after W V, after W n, after n W, set W after, refuse W, refuse W 0",
    "actions": "set W action notify, set W action evict, set W action evict, set W action,"
    "restart W, set W freeze true, set W freeze",
    "pods": "kill_pod W, kill_pod W, restart_pod W, crash_pod W, tick",
    "deploys": "deploy W, deploy W, scale W 0, scale W 2, pause W, pause W 0, delete W, add W,"
    "set W note 1, set S note 1",
    "faults": "crash_exporter, start_exporter, lose, duplicate, sync, crash_handler 0, watch P 1,"
    "watch P, relist P, step 0 2, step 1 3, step 0, step 1, deliver 0, deliver, read 0, read 1",
}
# What a bad or a good change meets in `staged_story_of`.
_NOISE = (
    "away 25, away 70, lose, duplicate, crash_exporter, crash_handler 0, decide, read 0, read 1,"
    "step 0, step 1, deliver 0, relist P, watch P 1, refuse W, refuse W, refuse W 0, scale W 0,"
    "scale W 1, scale W 3, deploy W, deploy W, delete W, add W, pause W, pause W 0, remake one,"
    "set W freeze true, set W freeze, set W delay 20s, set W canary true, kill_pod W, crash_pod W,"
    "edit two, edit two crash, set one note 1"
)
_CHANGES = "edit one crash, edit one crash, edit one hang, replace one crash, edit one, revert one"
_STAGING = "set S stages 1, set S stages soon, set W canary true, resume S"
_PROGRESS = (
    "decide, handle, handle, announce, tick, tick, wait 12, run 1, run 3, run 10, run 25, run 45,"
    "run 100, settle"
)
# Each is a flag, its value, and the share of the stories that have it.
_SHARES = (
    ("cap", 1, 0.2),
    ("cap", 2, 0.1),
    ("max_failed", 1, 0.25),
    ("quiet", 2, 0.3),
    ("flap_limit", 2, 0.1),
)
_WATCHES = ("configmaps", "secrets", "deployments", "statefulsets")


def story_of(seed):
    """Each draws on a few topics, so that the steps of one meet often."""
    chance = random.Random(seed)
    names = chance.sample("abcde", chance.choice((2, 3, 3, 4)))
    steps = [f"{flag} {number}" for flag, number, share in _SHARES if chance.random() < share]
    topics = chance.sample(sorted(_TOPICS), chance.choice((1, 2, 2, 3)))
    has_rollout = chance.random() < 0.2
    names += ["r", "t"] * has_rollout
    steps.append(" ".join(["add", *names, *["n"] * ("order" in topics)]))
    steps += ["follow t"] * (has_rollout and chance.random() < 0.5)
    choices = [_EDITS, *(_TOPICS[topic] for topic in topics for _ in range(2))]
    if chance.random() < 0.6:
        for source in chance.choice((["one"], ["one", "two"], ["shop"])):
            steps.append(f"set {source} stages {chance.choice(('1', '1', '1,2', '2'))}")
        choices += [_STAGING] * (chance.random() < 0.4)
    steps.append("run 20")
    for _ in range(chance.randint(4, 14)):
        for options in (chance.choice([_EDITS, *choices]), *[_PROGRESS] * chance.randint(0, 2)):
            steps.append(_one_of(options, chance, names))
    return "; ".join(steps)


def staged_story_of(seed, asking=()):
    """Changes with a first stage of one, amid faults, scaling, deploys and deletions."""
    chance = random.Random(seed)
    names = chance.sample("abcd", chance.choice((3, 3, 4)))
    steps = ["quiet 2"] * (chance.random() < 0.3) + ["cap 2"] * (chance.random() < 0.1)
    steps += [f"add {' '.join(names)}", f"set one stages {chance.choice(('1', '1,2'))}"]
    steps += [*asking, "run 20"]
    for _ in range(chance.choice((1, 1, 2))):
        options = [*[_NOISE] * chance.randint(0, 2), _CHANGES]
        for _ in range(chance.randint(1, 4)):
            options += [*[_PROGRESS] * chance.randint(0, 1), _NOISE]
        steps += [_one_of(each, chance, names) for each in (*options, _PROGRESS)]
    return "; ".join(steps + ["insist"] * (chance.random() < 0.5))


def undo_story_of(seed):
    """The same under `rollcall/on-failure: undo`, and every third one with no stages."""
    return staged_story_of(
        seed, ["set one on-failure undo", *["set one stages off"] * (not seed % 3)]
    )


def _one_of(options, chance, names):
    words = {"W": names, "V": names, "S": ("one", "two"), "P": _WATCHES}
    step = chance.choice(options.split(",")).split()
    return " ".join(chance.choice(words.get(word, [word])) for word in step)


def begin(story):
    """Plays it, and leaves the fleet as it then is."""
    steps = [step.split() for step in story.split(";")]
    steps = [[int(word) if word.isdecimal() else word for word in step] for step in steps]
    flags = {"quiet_period": 0, "is_argo_rollouts": True, "is_openshift": False}
    for name, *arguments in steps:
        flags |= _FLAGS[name](*arguments) if name in _FLAGS else {}
    fleet = Fleet(Settings(**flags))
    for name, *arguments in steps:
        if name not in _FLAGS:
            getattr(fleet, name)(*arguments)
    return fleet


def broken_by(story):
    """What the judge says. Empty if all promises were kept."""
    try:
        begin(story).finish()
    except BrokenPromiseError as error:
        return str(error)
    return ""


def shortened(story):
    """Without each step, and each workload, that the same promise breaks without."""
    promise, steps = broken_by(story).partition(":")[0], story.split("; ")

    def breaks(fewer):
        return broken_by("; ".join(fewer)).partition(":")[0] == promise

    for size in (8, 3, 1):
        for end in range(len(steps), 0, -size):
            if (fewer := steps[: max(end - size, 0)] + steps[end:]) and breaks(fewer):
                steps = fewer
    for name in "abcdenr":
        fewer = [step.replace(f" {name}", "") if step[:4] == "add " else step for step in steps]
        steps = fewer if fewer != steps and breaks(fewer) else steps
    return "; ".join(steps)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    tell = {"": story_of, "staged": staged_story_of, "undo": undo_story_of}["".join(sys.argv[3:])]
    failures = 0
    for seed in range(first, first + count):
        if broken_by(tell(seed)):
            failures, story = failures + 1, shortened(tell(seed))
            sys.stdout.write(f"{seed}: {story}\n    {broken_by(story)}\n")
            sys.stdout.flush()
    sys.exit(f"{failures} of {count} stories broke a promise" if failures else 0)
