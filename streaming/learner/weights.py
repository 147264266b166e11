"""The online weights, and the judgement of whether they may serve."""

import math

import numpy as np

from freshrank.core.arrays import Floats, Ints, Records
from freshrank.core.cold_start import starting_linear
from freshrank.core.descent import LIVE_CELL, SCORE, LivePace, step_live
from freshrank.core.linear import ID_FIELDS, Linear, term_names, weight_indices
from freshrank.schemas.settings.learn import LearnSettings
from freshrank.stores.learnt.updates import CHANGE

_JUDGED_EXAMPLES = 20_000  # the half-life of the running losses
# A weight of an id is taken to be unsure. One of a level is as sure as its share of the training.
_ID_PRIOR, _LEVEL_PRIOR, _LEVEL_SHARE = 200.0, 300.0, 0.25
_UNTRAINED_INTERCEPT_PRIOR = 3.0
# Differences between the losses, in standard errors, that end serving and that first allow it.
_WORSE, _EARNED = 1.0, -3.0
_LEAST_CLICKS = 100  # with fewer, a standard error says too little
_EXPECTED_CLICKS = 100  # with none of that many, clicks are most likely not being reported


class OnlineWeights:
    def __init__(self, offline: Linear, trained_rows: int, settings: LearnSettings) -> None:
        self._linear, self.trained = starting_linear(offline), len(offline.weights) > 0
        self._cells = np.zeros(len(self._linear.weights), LIVE_CELL)
        self._cells["start"] = self._linear.weights
        self._unpublished, self._moved = np.zeros((2, len(self._cells)), bool)
        rows = min(trained_rows, settings.memory)
        priors, fading = _priors(self._linear, rows), 0.5 ** (1 / _JUDGED_EXAMPLES)
        self._pace = LivePace(settings.rate, priors, settings.memory, fading, not self.trained)
        self.scores = np.zeros(1, SCORE)
        self.online = self.trained  # they begin as the offline weights

    def learn(self, fields: Ints, lessons: Records) -> None:
        """Also fills in the logits of the LESSONs that have none."""
        indices = weight_indices(self._linear, fields)
        step_live(self._cells, indices, lessons, self._pace, self.scores)
        self._unpublished[indices] = True
        excess = self._excess()
        if self._hears_no_clicks():
            self.online = False
        elif self.online:
            self.online = excess <= _WORSE
        elif self.trained:
            self.online = excess < 0
        else:
            self.online = excess < _EARNED and int(self.scores["clicks"][0]) >= _LEAST_CLICKS

    def losses(self) -> tuple[float, float] | tuple[None, None]:
        """The running log losses of the online and of the starting weights."""
        [score] = self.scores
        if not (count := float(score["recent_examples"])):
            return None, None
        return float(score["live_loss"]) / count, float(score["start_loss"]) / count

    def reason(self) -> str:
        if self._hears_no_clicks():
            return "impressions are reported and clicks are not"
        if self.online:
            better = self._excess() < 0
            return f"the online log loss is {'lower' if better else 'not clearly higher'}"
        if self.trained:
            return "the online log loss is higher"
        return "the online weights do not yet clearly beat the interest ranking"

    def moved(self) -> int:
        return int(np.count_nonzero(self._moved))

    def take_changes(self) -> Records:
        """The CHANGEs of the weights that have moved since the last call."""
        places = np.flatnonzero(self._unpublished)
        self._unpublished[places], self._moved[places] = False, True
        return self._changes(places)

    def saved(self) -> tuple[Records, Floats]:
        """Every CHANGE, and its weight's squares."""
        places = np.flatnonzero(self._moved | self._unpublished)
        return self._changes(places), self._cells["squares"][places]

    def restore(self, changes: Records, squares: Floats, scores: Records, online: bool) -> None:
        places = changes["place"]
        self._cells["change"][places], self._cells["squares"][places] = changes["change"], squares
        self._moved[places], self.scores[:], self.online = True, scores, online

    def _changes(self, places: Records) -> Records:
        changes = np.empty(len(places), CHANGE)
        changes["place"], changes["change"] = places, self._cells["change"][places]
        return changes

    def _excess(self) -> float:
        """By how many standard errors the online loss is the higher."""
        [score] = self.scores
        return float(score["live_loss"] - score["start_loss"]) / math.sqrt(score["variance"] + 1e-9)

    def _hears_no_clicks(self) -> bool:
        [score] = self.scores
        expected = score["recent_examples"] * self._linear.overall_ctr
        return bool(expected > _EXPECTED_CLICKS and score["recent_clicks"] < 1)


def _priors(linear: Linear, rows: int) -> Floats:
    level = _LEVEL_PRIOR + _LEVEL_SHARE * rows * linear.overall_ctr * (1 - linear.overall_ctr)
    terms = term_names(linear)
    priors = np.array([_ID_PRIOR if ID_FIELDS & {*term} else level for term in terms], np.float32)
    if not rows:
        priors[[not term for term in terms]] = _UNTRAINED_INTERCEPT_PRIOR
    return priors
