"""How much of the AUC gap between the textbook model and the true click rates can be learnt.

Two references know what no real model could. Each AUC is the one expected over the true click
rates of the last day, which leaves out the luck of that day's clicks.
"""

import numpy as np
import pyarrow as pa
from scipy.special import expit, logit
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks.clicks import LAST_DAY, USERS, simulated_examples
from benchmarks.result import Result
from freshrank.core.arrays import DAY, HOUR, Records
from freshrank.offline.ctr.examples import field_matrix
from freshrank.offline.ctr.penalty import FIRST_GUESS, refit_strengths
from freshrank.producers.simulator import World


def _expected_auc(scores: Records, rates: Records) -> float:
    _, level = np.unique(scores, return_inverse=True)
    clicked, ignored = np.bincount(level, rates), np.bincount(level, 1 - rates)
    return float(clicked @ (ignored.cumsum() - ignored / 2) / clicked.sum() / ignored.sum())


def _taught_trees(rows: pa.Table, truth: Records, test: int) -> Records:
    """Boosted trees on our fields, taught the true rates instead of clicks."""
    fields = field_matrix(rows)
    trees = HistGradientBoostingRegressor(max_iter=300, max_leaf_nodes=63, random_state=0)
    return trees.fit(fields[:test], truth[:test]).predict(fields[test:])


def _oracle(rows: pa.Table, truth: Records, world: World, test: int) -> Records:
    """Knows all but how readily each user clicks and how good each ad is.

    It learns those two from earlier clicks, as well as it can, and afresh every hour.
    """
    user, ad = (rows[name].to_numpy() - 1 for name in ("user", "ad"))
    traits = np.column_stack([world.population.propensity[user], world.ads.quality[ad]])
    traits -= traits.mean(axis=0)
    logits = truth - traits @ np.linalg.lstsq(traits, truth, rcond=None)[0]
    ids = [user, ad, *(rows[f"f_{name}"].to_numpy() for name in ("campaign", "category", "brand"))]
    groups = [np.unique(each, return_inverse=True)[1] for each in (0 * user, *ids)]
    effects = [np.zeros(group.max() + 1) for group in groups]
    strengths = np.full((len(groups), 1), FIRST_GUESS)
    clicked, times, scores = rows["clicked"].to_numpy(), rows["time"].to_numpy(), logits.copy()
    for known in np.searchsorted(times, np.arange(LAST_DAY, LAST_DAY + DAY, HOUR)):
        for _ in range(40 if known == test else 1):
            for group, effect, strength in zip(groups, effects, strengths, strict=True):
                rates = expit(logits[:known])
                pull = np.bincount(group[:known], clicked[:known] - rates, len(effect))
                curve = np.bincount(group[:known], rates * (1 - rates), len(effect))
                step = (pull - strength * effect) / (curve + strength)
                effect += step
                logits += step[group]
                strength[:] = refit_strengths(
                    strength, np.zeros(len(effect), np.int32), effect, curve
                )
        scores[known:] = logits[known:]
    return scores[test:]


def compare(rows: pa.Table, world: World, note: str) -> list[Result]:
    test = int(np.searchsorted(rows["time"].to_numpy(), LAST_DAY))
    rates = rows["true_ctr"].to_numpy().astype(np.float64)
    scores = {
        "textbook": rows["textbook"].to_numpy()[test:],
        "ceiling": rates[test:],
        "ours": rows["ours"].to_numpy()[test:],
        "taught-trees": _taught_trees(rows, logit(rates), test),
        "oracle": _oracle(rows, logit(rates), world, test),
    }
    aucs = {name: _expected_auc(each, rates[test:]) for name, each in scores.items()}
    low, high = aucs.pop("textbook"), aucs.pop("ceiling")
    note += f"; textbook {low:.4f}, ceiling {high:.4f}"
    return [
        Result(f"gap-{name}", (auc - low) / (high - low), "closed", note=f"AUC {auc:.4f}; {note}")
        for name, auc in aucs.items()
    ]


def run(users: int = USERS) -> list[Result]:
    with simulated_examples(users) as sample:
        return compare(sample.rows, sample.world, sample.note)
