"""One drill: the faults, the time that each takes to mend, and the verdict."""

import random
import time
import traceback
from collections import Counter
from dataclasses import dataclass, field

from freshrank.stores import kafka
from freshrank.stores.learnt import read_status
from tests.drill import verdict
from tests.drill.faults import KINDS
from tests.drill.load import VIEWERS
from tests.drill.rig import note
from tests.drill.waiting import Miss, require, wait_for

_LONGEST_GAP_SECONDS = 0.4


@dataclass
class Outcome:
    kind: str
    evidence: str
    returned: float
    seconds: float | None = None  # from the part's return until service was back


@dataclass
class Result:
    outcomes: list[Outcome] = field(default_factory=list)
    totals: dict[str, int] = field(default_factory=dict)
    misses: list[str] = field(default_factory=list)


def drill(rig, faults, seed, target):
    result = Result()
    try:
        _inject_all(rig, faults, seed, result.outcomes)
    except Miss as miss:
        result.misses += [*rig.exits, str(miss)]
    else:
        conclude(rig, result)
    result.misses += [
        f"{it.kind} took {it.seconds:.1f} s to mend, and the target is {target:g} s"
        for it in result.outcomes
        if (it.seconds or 0) > target
    ]
    return result


def _inject_all(rig, faults, seed, outcomes):
    """A worker or the replay comes back while the next faults strike other parts."""
    mending = {}
    for number, name in enumerate(faults, 1):
        kind, rng = KINDS[name], random.Random(f"{seed} {number}")
        try:
            for part in list(mending):
                if part == kind.part or kind.loses or name == "kill-broker":
                    _await_service(rig, mending.pop(part))
            if kind.loses:  # a replay starts over in a recreated topic
                rig.finish_replay()
                rig.await_stream()
            time.sleep(rng.uniform(0, _LONGEST_GAP_SECONDS))
            told = kind.inject(rig, rng)
            outcome = Outcome(name, *(told if isinstance(told, tuple) else (told, time.time())))
            outcomes.append(outcome)
            note(f"{number}/{len(faults)} {name}: {outcome.evidence}")
            if kind.part in ("worker", "replay"):
                mending[kind.part] = outcome
                continue
            _await_service(rig, outcome)
            if kind.part == "servers":
                rig.await_health()
            # Now, because a later rebuild would wipe out a miscount.
            rig.audit.check()
        except Miss as miss:
            raise Miss(f"fault {number}, {name}: {miss}") from None
        except Exception as error:  # the faults before this one are still worth reporting
            traceback.print_exc()
            raise Miss(f"fault {number}, {name}: the drill failed with {error!r}") from None
    for outcome in mending.values():
        _await_service(rig, outcome)


def _await_service(rig, outcome):
    part, since = KINDS[outcome.kind].part, outcome.returned
    if part == "worker":
        back = rig.await_answers(since, ranked=False)
    elif part == "replay":
        back = wait_for("the replay to go on", lambda: _replayed_after(rig, since), 0.3)
    else:
        back = rig.await_stream()
        if part == "servers":
            back = max(back, rig.await_answers(since, ranked=True))
    outcome.seconds = round(back - since, 1)
    note(f"  back {outcome.seconds} s after {outcome.kind}")


def _replayed_after(rig, since):
    rig.supervise()
    rig.witness.read_events()
    return min((at for at in rig.witness.replayed_at if at > since), default=None)


def conclude(rig, result):
    try:
        result.totals = totals = _compare(rig)
        result.misses += [
            f"{name}: {totals[name]}" for name in verdict.MUST_BE_ZERO if totals[name]
        ]
    except Miss as miss:
        result.misses.append(str(miss))
    result.misses += rig.exits


def _has_learnt_all(settings, since):
    status = read_status(settings)
    return status and status.updated > since + settings.learn.publish_seconds and not status.lag


def _compare(rig):
    note("Comparing with the log and with an undisturbed run")
    rig.finish_replay()
    rig.load.stop()
    stopped = time.time()
    witness, asked = rig.witness, rig.load.asked
    topic = wait_for("Kafka", witness.read_events)
    wait_for("the last events to reach Redis", lambda: rig.audit.has_passed(topic))
    wait_for("every request's answer", lambda: asked.keys() <= witness.read_answers().keys())
    feedback = kafka.topic_info(rig.admin, rig.settings.kafka.topic("feedback"))
    wait_for("the last feedback to reach Redis", lambda: rig.audit.has_passed(feedback))
    wait_for("the learner", lambda: _has_learnt_all(rig.settings, stopped))
    rig.supervise()
    rig.job.stop()
    lanes = list(witness.lanes.values())
    found, wanted = verdict.read_states(rig.settings), verdict.undisturbed_states(rig.local, lanes)
    viewers = {user: found.pop(user) for user in VIEWERS if user in found}
    totals = {
        **verdict.compare_topic(lanes, Counter(rig.log) + rig.load.events),
        **verdict.compare_states(lanes, found, wanted),
        **verdict.compare_feedback(rig.load.feedback, viewers, read_status(rig.settings).joins),
        **verdict.compare_answers(asked, witness.read_answers()),
    }
    require(totals["users_same_bytes"], "no user's state could be compared byte for byte")
    return totals
