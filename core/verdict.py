"""Judges an experiment from its arms' sums."""

import math

import numpy as np
from msgspec.structs import replace
from scipy.special import chdtrc

from freshrank.core.arrays import Longs
from freshrank.core.experiments import CLICKS, IMPRESSIONS, SEEN_BITS, USERS
from freshrank.core.intervals import estimate, leave_one_out
from freshrank.schemas.estimate import Estimate
from freshrank.schemas.experiments import ArmReport, Experiment, Report

_RISK = 0.05  # of calling a winner among equal arms
_SKEW_RISK = 0.001
# With fewer groups of users who clicked, an arm's rate is too far from normal for its interval.
_MIN_CLICKING_GROUPS = 20


def judge(experiment: Experiment, sums: Longs) -> Report:
    """`sums` are by arm, as core/experiments.py counts them."""
    arms, chance = _describe_arms(experiment, sums), _split_chance(experiment, sums)
    report = Report(experiment, arms, "too-early", None, chance, "")
    if chance < _SKEW_RISK:
        summary = (
            "The arms' users are not in the planned shares, so their rates cannot be compared. "
            "Look for an arm whose requests fail or time out."
        )
        return replace(report, verdict="skewed-split", summary=summary)
    if np.count_nonzero(sums[:, :, CLICKS], axis=1).min() < _MIN_CLICKING_GROUPS:
        summary = f"Too early to tell: each arm needs clicks from {_MIN_CLICKING_GROUPS} users."
        return replace(report, summary=summary)
    winner = _winner(arms)
    if not winner:
        summary = "No arm has been shown to be the best."
        return replace(report, verdict="no-difference", summary=summary)
    rival = "every other arm" if winner is arms[0] else f"the control, {arms[0].name}"
    summary = f"{winner.name} has a higher click rate than {rival}."
    if not experiment.stopped:
        summary += " That is provisional: the more often you look, the likelier a false lead."
    return replace(report, verdict="winner", winner=winner.name, summary=summary)


def _describe_arms(experiment: Experiment, sums: Longs) -> list[ArmReport]:
    by_group = sums.swapaxes(0, 1).astype(np.float64)
    left = leave_one_out(by_group[by_group[:, :, IMPRESSIONS].any(axis=1)])
    with np.errstate(divide="ignore", invalid="ignore"):
        rates = left[:, :, CLICKS] / left[:, :, IMPRESSIONS]
        log_ratios = np.log(rates / rates[:, :1])
    totals, risk = sums.sum(axis=1).tolist(), _RISK / (len(sums) - 1)
    per_counted = _users_per_counted(int(sums[:, :, USERS].sum()))
    return [
        ArmReport(
            arm.name,
            share,
            round(totals[n][USERS] * per_counted),
            totals[n][IMPRESSIONS],
            totals[n][CLICKS],
            estimate(rates[:, n], 0, 1),
            _as_lift(estimate(log_ratios[:, n], miss=risk)) if n else None,
        )
        for n, (arm, share) in enumerate(zip(experiment.arms, experiment.shares, strict=True))
    ]


def _as_lift(log_ratio: Estimate) -> Estimate:
    parts = (log_ratio.value, log_ratio.low, log_ratio.high)
    return Estimate(*(None if part is None else math.expm1(min(part, 100)) for part in parts))


def _users_per_counted(counted: int) -> float:
    """Linear counting: it makes up for the users whose bit another had set."""
    filled = min(counted, SEEN_BITS - 1) / SEEN_BITS
    return -math.log1p(-filled) / filled if counted else 1.0


def _split_chance(experiment: Experiment, sums: Longs) -> float:
    users = sums[:, :, USERS].sum(axis=1)
    expected = users.sum() * np.array(experiment.shares)
    if expected.min() < 5:  # too few for the chi-squared test
        return 1.0
    return float(chdtrc(len(users) - 1, ((users - expected) ** 2 / expected).sum()))


def _winner(arms: list[ArmReport]) -> ArmReport | None:
    """The best of the arms that beat the control; or the control, if it beats them all."""
    lifts = [(arm, arm.lift) for arm in arms if arm.lift]
    if better := [arm for arm, lift in lifts if (lift.low or 0) > 0]:
        return max(better, key=lambda arm: arm.click_rate.value or 0)
    return arms[0] if all((lift.high or 0) < 0 for _, lift in lifts) else None
