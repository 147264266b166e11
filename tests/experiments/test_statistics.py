from datetime import UTC, datetime

import numpy as np
import pytest

from freshrank.core.experiments import assign, count_outcomes, count_users, new_seen, new_sums
from freshrank.core.ids import id_keys
from freshrank.core.verdict import judge
from freshrank.schemas.experiments import Arm, Experiment

NOW = datetime(2027, 1, 1, tzinfo=UTC)


def experiment(name, *weights):
    return Experiment(name, [Arm(f"arm{n}", it) for n, it in enumerate(weights)], NOW, NOW)


def run(plan, seed, users=1500, lifts=None, lost=0.0):
    """Users differ widely in how much they see and how readily they click."""
    random, keys = np.random.default_rng(seed), np.arange(users)
    arms, seen, sums = assign(plan, keys), new_seen(), []
    shown = np.ceil(random.lognormal(2, 1, users)).astype(int)
    rates = random.beta(0.6, 10, users) * np.array(lifts or [1] * len(plan.arms))[arms]
    clicked = random.binomial(shown, rates.clip(max=1))
    arms[(arms == 1) & (random.random(users) < lost)] = -1
    for arm in range(len(plan.arms)):
        own, mine = new_sums(), arms == arm
        count_users(own, seen, np.repeat(keys[mine], 2))
        for counts, is_click in ((shown, False), (clicked, True)):
            rows = np.repeat(keys[mine], counts[mine])
            count_outcomes(own, rows, np.full(len(rows), is_click))
        sums.append(own)
    return judge(plan, np.array(sums))


@pytest.mark.parametrize("text", [False, True])
def test_users_are_split_as_planned_and_anew_for_each_experiment(text):
    users = id_keys([f"u{n}" if text else n for n in range(40_000)])[0]
    first, second = (assign(experiment(name, 3, 1), users) for name in ("one", "two"))
    assert first.mean() == pytest.approx(0.25, abs=0.01)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.02
    assert (assign(experiment("one", 3, 1), users[::-1])[::-1] == first).all()


@pytest.mark.parametrize(("weights", "least"), [((1, 1), 0.03), ((1, 1, 1), 0.01)])
def test_equal_arms_have_a_winner_at_about_the_nominal_rate(weights, least):
    reports = [run(experiment(f"aa{seed}", *weights), seed) for seed in range(600)]
    verdicts = [report.verdict for report in reports]
    print(weights, verdicts.count("winner") / 600)
    assert least <= verdicts.count("winner") / 600 <= 0.075
    assert verdicts.count("skewed-split") <= 3
    assert "too-early" not in verdicts
    rates = [report.arms[0].click_rate for report in reports]
    assert np.mean([it.low <= 0.6 / 10.6 <= it.high for it in rates]) > 0.92


@pytest.mark.parametrize(("lifts", "winner"), [([1, 1, 1.5], "arm2"), ([1.5, 1, 1], "arm0")])
def test_a_better_arm_wins(lifts, winner):
    report = run(experiment("ab", 1, 1, 1), 0, users=9000, lifts=lifts)
    assert (report.verdict, report.winner) == ("winner", winner)
    assert report.arms[2].lift.low < lifts[2] / lifts[0] - 1 < report.arms[2].lift.high
    assert sum(arm.users for arm in report.arms) == pytest.approx(9000, abs=10)


def test_an_arm_that_loses_users_is_a_skewed_split_and_no_winner():
    report = run(experiment("skew", 1, 1), 0, users=9000, lifts=[1, 2], lost=0.15)
    assert (report.verdict, report.winner) == ("skewed-split", None)


@pytest.mark.parametrize("users", [0, 1, 30])
def test_few_users_are_too_few(users):
    assert run(experiment("few", 1, 1), 0, users, lifts=[1, 5]).verdict == "too-early"
