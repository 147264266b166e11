"""What the users of each experiment arm were shown, and clicked."""

from collections import defaultdict

import numpy as np

from freshrank.core.arrays import Longs, Records, Words
from freshrank.core.experiments import count_outcomes, count_users, new_seen, new_sums
from freshrank.core.ids import NO_ID
from freshrank.stores.learnt.checkpoints import Sums

_RUNNING = 2  # an experiment's last records may come after the next one's first


class Arms:
    """A label is `experiment/arm`."""

    def __init__(self, sums: Sums, seen: dict[str, bytes]) -> None:
        self._sums: dict[str, Longs] = defaultdict(new_sums)
        self._sums.update({label: np.array(own, np.int64) for label, own in sums.items()})
        self._seen: dict[str, Words] = {
            name: np.frombuffer(bits, np.uint32).copy() for name, bits in seen.items()
        }

    def served(self, label: str, users: Longs) -> None:
        experiment = label.partition("/")[0]
        if experiment not in self._seen:
            self._seen = dict([*self._seen.items(), (experiment, new_seen())][-_RUNNING:])
        count_users(self._sums[label], self._seen[experiment], users[users != NO_ID])

    def joined(self, label: str, users: Longs, is_click: Records) -> None:
        count_outcomes(self._sums[label], users, is_click)

    def sums(self) -> Sums:
        return {label: sums.tolist() for label, sums in self._sums.items()}

    def seen(self) -> dict[str, bytes]:
        return {name: bits.tobytes() for name, bits in self._seen.items()}
