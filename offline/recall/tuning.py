"""One axis's taste: its sources and trends, and the blend that validation periods choose."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from freshrank.core.arrays import HOUR, Floats, Longs
from freshrank.core.lookup import Index
from freshrank.core.rules import Rules
from freshrank.core.taste import SIGNALS, Taste, plain_taste
from freshrank.offline.recall.baselines import reference_lists
from freshrank.offline.recall.blend import Examples, fit_blend, prior_weights
from freshrank.offline.recall.scores import ranked_rows
from freshrank.offline.recall.snapshots import Snapshot
from freshrank.offline.recall.sources import SOURCES
from freshrank.offline.recall.sources.learnt import Embedding, Learnt, Neighbors
from freshrank.offline.recall.weighing import hits_in, weigh_all
from freshrank.schemas.settings import Settings

_TRENDING = 28
_HALF_LIVES = (1 / 24, 1 / 4, 1, 4)  # in lengths of a validation period


class Tuned(NamedTuple):
    taste: Taste
    sources: tuple[str, ...]
    report: dict[str, Any]


def _unit_log(values: Floats) -> Floats:
    """From 0 to 1 on a log scale, so that a weight means the same in a log of any size."""
    logs = np.log1p(values)
    return np.asarray(logs / max(logs.max(), 1e-9), np.float32)


def testable(snapshots: list[Snapshot]) -> list[Snapshot]:
    """Those whose period some user came back in, and then the last."""
    return [*(each for each in snapshots[:-1] if len(each.returning)), snapshots[-1]]


def learn_source(name: str, snapshots: list[Snapshot], settings: Settings) -> list[Learnt]:
    return [SOURCES[name](snapshot.scores, settings) for snapshot in snapshots]


def untuned_taste(snapshot: Snapshot, learnt: dict[str, Learnt]) -> tuple[Taste, tuple[str, ...]]:
    """What the log says up to a cut, under the prior blend. Also names its sources, in order."""
    holders = snapshot.scores.holders
    embeddings = {name: each for name, each in learnt.items() if isinstance(each, Embedding)}
    neighbors = {name: each for name, each in learnt.items() if isinstance(each, Neighbors)}
    trend = 10 * snapshot.trend  # so that fractions of a user still differ
    taste = plain_taste(len(holders))._replace(
        popularity=_unit_log(holders),
        trend=_unit_log(trend),
        trending=ranked_rows(snapshot.trend)[:_TRENDING].astype(np.int32),
        weights=prior_weights(len(learnt)).astype(np.float32),
    )
    if embeddings:
        rank = max(each.factors.shape[1] for each in embeddings.values())
        factors = np.zeros((len(embeddings), len(holders), rank), np.float32)
        for padded, each in zip(factors, embeddings.values(), strict=True):
            padded[:, : each.factors.shape[1]] = each.factors
        taste = taste._replace(factors=factors)
    if neighbors:
        taste = taste._replace(strengths=np.stack([each.strengths for each in neighbors.values()]))
    if learnt:
        links = [each.links(holders) for each in embeddings.values()]
        taste = taste._replace(links=np.stack(links + [each.links for each in neighbors.values()]))
    return taste, (*embeddings, *neighbors)


class Trial:
    """One validation period: a taste that has not seen it, and the users who came back in it."""

    def __init__(
        self, snapshot: Snapshot, axis: int, index: Index, rules: Rules, taste: Taste
    ) -> None:
        self._rules, self._taste = rules, taste
        self.users = snapshot.returning
        self._weigh = partial(weigh_all, snapshot.states, self.users, axis, index)
        self._held, self._touched = snapshot.held[self.users], snapshot.touched[self.users]
        self._wanted: Longs = self._touched.getnnz(axis=1)

    def examples(self, half_life: float) -> Examples:
        taste = self._taste._replace(half_life=half_life)
        weighed = self._weigh(taste, self._rules._replace(reference=False), signals=True)
        touched = np.asarray(self._touched[weighed.users, weighed.rows]).ravel()
        # Recall is a share of each user's keys, so a busy user's keys count for less each.
        weights = np.where(touched, self._wanted.mean() / self._wanted[weighed.users], 1)
        return Examples(weighed.signals, touched, weights.astype(np.float32))

    def total_recalls(self, tuned: Taste) -> Floats:
        """The sums of the users' recall@10: as they would be served, and by the reference score."""
        taste = self._taste._replace(weights=tuned.weights, half_life=tuned.half_life)
        ours = self._weigh(taste, self._rules).lists(taste)
        lists = (ours, reference_lists(self._held, taste.popularity))
        return np.array(
            [hits_in(top, self._touched).sum(axis=1) @ (1 / self._wanted) for top in lists]
        )


def tune(
    snapshots: list[Snapshot],
    learnt: dict[str, list[Learnt]],
    axis: int,
    index: Index,
    period: int,
    rules: Rules,
) -> Tuned:
    """The last snapshot gives the taste, and those before it choose its half-life and weights.

    The snapshots must be `testable`, and `learnt` has what each source made of each.
    """
    *earlier, (taste, sources) = (
        untuned_taste(snapshot, {name: each[cut] for name, each in learnt.items()})
        for cut, snapshot in enumerate(snapshots)
    )
    trials = [
        Trial(snapshot, axis, index, rules, untuned)
        for snapshot, (untuned, _) in zip(snapshots, earlier, strict=False)
    ]
    users = sum(len(trial.users) for trial in trials)
    report: dict[str, Any] = {"pairs": snapshots[-1].scores.pairs, "validation_users": users}
    if trials:
        weights, fits = prior_weights(len(sources)), {}
        for half_life in (share * period for share in _HALF_LIVES):
            parts = zip(*(trial.examples(float(half_life)) for trial in trials), strict=True)
            examples = Examples(*map(np.concatenate, parts))
            weights, _ = fits[half_life] = fit_blend(examples, len(sources), weights)
        half_life = min(fits, key=lambda each: fits[each][1])
        weights = fits[half_life][0]
        taste = taste._replace(weights=weights.astype(np.float32), half_life=float(half_life))
        totals = np.sum([trial.total_recalls(taste) for trial in trials], axis=0)
        report["recall"], report["reference"] = (totals / users).tolist()
        report["half_lives"] = [
            {"hours": each / HOUR, "loss": loss / users} for each, (_, loss) in fits.items()
        ]
    names = [*SIGNALS, *(f"{name}_{kind}" for name in sources for kind in ("new", "own"))]
    report["half_life_hours"] = taste.half_life / HOUR
    report["weights"] = [
        {"signal": name, "weight": round(float(weight), 4)}
        for name, weight in zip(names, taste.weights, strict=True)
    ]
    return Tuned(taste, sources, report)
