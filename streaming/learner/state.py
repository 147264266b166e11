"""All that the learner knows, and what a served batch or a piece of feedback does to it."""

from collections import Counter

import numpy as np

from freshrank.core.ad_counts import AdCounts
from freshrank.core.arrays import Longs, Records
from freshrank.core.descent import LESSON, SCORE
from freshrank.core.exposure import CLICKED, OUTCOMES, SHOWN
from freshrank.core.model import Model
from freshrank.core.rules import rules_from
from freshrank.schemas.settings import Settings
from freshrank.stores.learnt.checkpoints import Checkpoint, Knowledge
from freshrank.stores.learnt.updates import Update
from freshrank.stores.served.records import Served, fields_of
from freshrank.streaming.learner.arms import Arms
from freshrank.streaming.learner.table import UNSERVED, JoinTable
from freshrank.streaming.learner.weights import OnlineWeights

_NEVER = 2**32
_SLICE = 65_536


class Learner:
    """While `rebuilding`, records fill the join table and change nothing else."""

    def __init__(self, settings: Settings, model: Model, counts_from: int) -> None:
        own = self._settings = settings.learn
        window = rules_from(settings).attribution
        self.table = JoinTable(own.held_items, own.held_impressions, window)
        self.version, self._counts_from, self._earliest = model.version, counts_from, _NEVER
        self.weights, self.counts, self.arms = self._start(model), AdCounts(), Arms({}, {})
        self.joins: Counter[str] = Counter()
        self.rebuilding = False
        self._sources: dict[tuple[str, str], int] = {}  # a number for each version and arm

    def restore(self, checkpoint: Checkpoint) -> None:
        """If it is of another version, `switch` must follow the rebuild."""
        whole, known = checkpoint.whole, checkpoint.knowledge
        changes, ads = whole.arrays()
        if whole.version == self.version:
            squares = np.frombuffer(known.squares, np.float32)
            self.weights.restore(changes, squares, np.frombuffer(known.score, SCORE), whole.online)
        self.version, self._counts_from = whole.version, known.counts_from
        self._earliest, self.joins = known.earliest, Counter(known.joins)
        self.arms = Arms(known.arms, known.seen)
        self.counts.put(ads)

    def switch(self, model: Model, counts_from: int) -> None:
        """Starts from another version's weights, without the counts that it may have learnt."""
        self.version, self._counts_from = model.version, counts_from
        self.weights = self._start(model)
        places, entries = self.table.held(), self.table.entries
        entries["learnt"][places] = 0
        if self._earliest < counts_from:
            self.counts, self._earliest = AdCounts(), _NEVER
            entries["counted"][places] = 0
        self._settle(places)

    def take_served(self, served: Served) -> None:
        source = self._sources.setdefault((served.version, served.arm), len(self._sources))
        self._settle(self.table.add_served(served.requests, served.items, source))
        self.note(served_requests=len(served.requests), served_items=len(served.items))
        if served.arm and not self.rebuilding:
            self.arms.served(served.arm, served.requests["user"])

    def take_feedback(self, users: Longs, actions: Records) -> None:
        outcomes = np.zeros(len(OUTCOMES), np.int64)
        size = min(_SLICE, len(self.table.entries))
        for start in range(0, len(users), size):
            part = slice(start, start + size)
            self._settle(self.table.add_feedback(users[part], actions[part], outcomes))
        self.note(**dict(zip(OUTCOMES, outcomes.tolist(), strict=True)))

    def note(self, **counts: int) -> None:
        if not self.rebuilding:
            self.joins.update({name: int(count) for name, count in counts.items() if count})

    def update(self, run: int, number: int) -> Update:
        """What has changed since the last call."""
        return self._update(run, number, self.weights.take_changes(), self.counts.take_changed())

    def saved(self, run: int, number: int) -> tuple[Update, Knowledge]:
        changes, squares = self.weights.saved()
        return self._update(run, number, changes, self.counts.all()), Knowledge(
            squares=squares.tobytes(),
            score=self.weights.scores.tobytes(),
            counts_from=self._counts_from,
            earliest=self._earliest,
            joins=dict(self.joins),
            arms=self.arms.sums(),
            seen=self.arms.seen(),
        )

    def _start(self, model: Model) -> OnlineWeights:
        return OnlineWeights(
            model.linear, int(model.catalog.details["shown"].sum()), self._settings
        )

    def _update(self, run: int, number: int, changes: Records, ads: Records) -> Update:
        online = self.weights.online
        return Update(1, run, number, self.version, online, changes.tobytes(), ads.tobytes())

    def _settle(self, places: Longs) -> None:
        """Passes on whatever these entries hold that has not been passed on."""
        if not len(places):
            return
        entries = self.table.entries.take(places)
        marks, sources = entries["mark"], entries["source"]
        due = np.where(marks & SHOWN, marks & (SHOWN | CLICKED), 0).astype(np.uint8)
        # UNSERVED takes the last.
        own = np.array([*(version == self.version for version, _ in self._sources), False])[sources]
        # Training cannot have counted what its own version went on to serve.
        countable = own | (entries["time"] >= self._counts_from)
        self._count(entries, due & ~entries["counted"] * countable)
        self._join(entries, places, due & ~entries["joined"] * (sources != UNSERVED), own)
        self.table.entries.put(places, entries)

    def _count(self, entries: Records, news: Records) -> None:
        entries["counted"] |= news
        some = np.flatnonzero(news)
        if len(some) and not self.rebuilding:
            news = news[some]
            self.counts.add(entries["ad"][some], news & SHOWN > 0, news & CLICKED > 0)
            self._earliest = min(self._earliest, int(entries["time"][some].min()))

    def _join(self, entries: Records, places: Longs, news: Records, own: Records) -> None:
        entries["joined"] |= news
        shown, clicked = news & SHOWN > 0, news & CLICKED > 0
        entries["learnt"] |= shown & own
        if self.rebuilding or not news.any():
            return
        self.note(
            joined_impressions=shown.sum(),
            joined_clicks=clicked.sum(),
            other_version_impressions=(shown & ~own).sum(),
        )
        self._tally(entries, shown, clicked)
        # A click is a lesson only as the correction of its impression.
        taught = np.flatnonzero(news * entries["learnt"])
        lessons = np.empty(len(taught), LESSON)
        lessons["shown"], lessons["clicked"] = shown[taught], clicked[taught]
        lessons["live"], lessons["start"] = entries["live"][taught], entries["start"][taught]
        self.weights.learn(fields_of(*self.table.served(places[taught])), lessons)
        entries["live"][taught], entries["start"][taught] = lessons["live"], lessons["start"]

    def _tally(self, entries: Records, shown: Records, clicked: Records) -> None:
        labels = [label for _, label in self._sources]
        for source in np.unique(entries["source"][shown | clicked]).tolist():
            if labels[source]:
                its = entries["source"] == source
                views, clicks = entries["user"][its & shown], entries["user"][its & clicked]
                is_click = np.arange(len(views) + len(clicks)) >= len(views)
                self.arms.joined(labels[source], np.concatenate([views, clicks]), is_click)
