"""Boosted trees, scored by LightGBM."""

import logging

import lightgbm
import numpy as np

from freshrank.core.arrays import Floats, Ints
from freshrank.core.rerankers.vocabulary import NOMINAL, Vocabulary
from freshrank.core.reranking import Rerank, Reranker, Shortlist

_NAMED_FIELDS = np.flatnonzero(NOMINAL)
_MOST_CATEGORIES = 1024  # of a field: LightGBM's time and memory grow with them

# It would otherwise print its remarks on stdout, some of them whatever its verbosity.
lightgbm.register_logger(logging.getLogger(__name__), "debug", "debug")


def tree_inputs(vocabulary: Vocabulary, fields: Ints) -> Floats:
    """Levels as they are, and names by how common they are, with 0 for the rare."""
    codes = vocabulary.codes(fields[:, _NAMED_FIELDS], _NAMED_FIELDS)
    places, inputs = codes - vocabulary.starts[_NAMED_FIELDS], fields.astype(np.float32)
    inputs[:, _NAMED_FIELDS] = np.where(places < _MOST_CATEGORIES, places, 0)
    return inputs


def tree_scorer(booster: lightgbm.Booster, vocabulary: Vocabulary, adds: bool) -> Rerank:
    """`adds` says whether the trees add to the regression's logit, or stand alone."""

    def score(rows: Shortlist) -> Floats:
        sums = booster.predict(tree_inputs(vocabulary, rows.fields), raw_score=True, num_threads=1)
        return np.asarray(sums + adds * rows.logits, np.float32)

    return score


def load(reranker: Reranker) -> Rerank:
    booster = lightgbm.Booster(model_str=reranker.program.decode())
    return tree_scorer(booster, Vocabulary(reranker.arrays), reranker.arrays["adds"].item())
