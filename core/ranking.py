"""Answers a batch of requests with one model. pipeline.py has the steps."""

import numpy as np

from freshrank.core.arrays import Ints, Records
from freshrank.core.candidates import OFFERED, new_candidates
from freshrank.core.exploration import new_probes
from freshrank.core.fatigue import new_wear
from freshrank.core.features import FIELDS
from freshrank.core.filters import new_sieve
from freshrank.core.ids import NO_ID
from freshrank.core.model import Model
from freshrank.core.pipeline import (
    AFTER_RERANKER,
    ALONE,
    BEFORE_RERANKER,
    EXPORTED,
    KNOWN,
    UNKNOWN,
    UNREADABLE,
    Batch,
    Ranked,
    Room,
    run_batch,
)
from freshrank.core.profiles import profile_codes
from freshrank.core.recall import CANDIDATES, new_planner
from freshrank.core.reranking import SHORTLIST, Rerank, Shortlist, new_recent, open_reranker
from freshrank.core.rules import Rules
from freshrank.core.scoring import new_scorer
from freshrank.core.selection import new_chooser
from freshrank.core.state import States, new_user
from freshrank.core.wishes import Offers, Wishes, no_offers, plain_wishes

__all__ = ["EXPORTED", "KNOWN", "QUERY", "UNKNOWN", "UNREADABLE", "Ranked", "Ranker"]

# `time` is 0 for "now".
QUERY = np.dtype([("user", "<i8"), ("slot", "<i8"), ("time", "<i8"), ("count", "<i8")])


class Ranker:
    """Cheap to make. Not thread-safe: it reuses its working arrays."""

    def __init__(self, model: Model, rules: Rules) -> None:
        self.model, self.rules = model, rules
        self._rerank = open_reranker(model.reranker) if model.reranker else None
        self._reads_recent = bool(model.reranker and model.reranker.reads_recent)
        self._room = Room(
            new_user(),
            new_user(),
            new_planner(model, rules),
            new_sieve(model.catalog),
            new_wear(),
            new_candidates(),
            new_scorer(model.linear),
            new_chooser(),
            new_probes(),
            np.zeros((CANDIDATES + 1, 2), np.int64),
        )

    def rank(
        self,
        queries: Records,
        states: States,
        wall_clock: int,
        wishes: Wishes | None = None,
        exported: Offers | None = None,
    ) -> Ranked:
        """A query's exported ads are its answer, if enough of them may be served."""
        batch = Batch(
            queries,
            states,
            profile_codes(self.model.profiles, queries["user"]),
            wishes or plain_wishes(len(queries)),
            exported or no_offers(len(queries)),
            wall_clock,
            ALONE,
            np.zeros(len(queries), np.int32),
            new_recent(len(queries) * self._reads_recent),
        )
        if self._rerank:
            batch = self._reranked(batch, self._rerank)
        return self._run(batch, batch.queries["count"])

    def _reranked(self, batch: Batch, rerank: Rerank) -> Batch:
        """The batch again, with each query's shortlist on offer at the re-ranker's logits."""
        counts = batch.queries["count"]
        short = self._run(batch._replace(stage=BEFORE_RERANKER), np.maximum(counts, SHORTLIST) + 1)
        owners = np.repeat(np.arange(len(counts), dtype=np.int32), np.diff(short.starts))
        scores, fresh = short.scores, short.origins != OFFERED
        if fresh.any():
            shortlist = Shortlist(short.fields[fresh], owners[fresh], scores[fresh], batch.recent)
            scores[fresh] = rerank(shortlist)
        queries = batch.queries.copy()
        queries["count"] = batch.lengths
        # A list that could not be filled has no place to give away.
        seeds = np.where(batch.lengths == counts, batch.wishes.seeds, NO_ID)
        return batch._replace(
            queries=queries,
            wishes=batch.wishes._replace(seeds=seeds),
            offers=Offers(short.starts, short.ads, scores, short.origins),
            stage=AFTER_RERANKER,
        )

    def _run(self, batch: Batch, most: Ints) -> Ranked:
        size, queries = sum(most.tolist()), len(batch.queries)
        out = Ranked(
            np.zeros(queries + 1, np.int64),
            np.empty(size, np.int32),
            np.empty(size, np.float32),
            np.empty(size, np.int32),
            np.empty((size, len(FIELDS)), np.int32),
            np.empty(size, np.float32),
            np.empty(queries, np.int32),
            np.empty(queries, np.int64),
        )
        out.propensities.fill(1)
        run_batch(batch, self.model.catalog, self.model.linear, self.rules, self._room, out)
        used = out.starts[-1]
        if used == size:
            return out
        return Ranked._make((out.starts, *(column[:used] for column in out[1:-2]), *out[-2:]))
