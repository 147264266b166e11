"""Fills missing profile values by random forest, each field from the others."""

import numpy as np

from freshrank.core.profiles import Profiles

_TREES, _DEPTH = 30, 10
_MAX_PROFILES = 50_000  # distinct ones to learn from
_MAX_CLASSES = 128  # a tree's size grows with them, so only the commonest values are offered
_PREDICTED_AT_ONCE = 1 << 16


def fill_by_forest(profiles: Profiles, seed: int) -> Profiles:
    """Users who have no profile at all keep "missing": there is nothing to tell them by."""
    from sklearn.ensemble import RandomForestClassifier  # slow to import, and rarely needed

    codes = np.ascontiguousarray(profiles.codes[:-1])
    # Users share few distinct profiles, so each is handled once, weighted by its users.
    whole = codes.view(f"V{codes.itemsize * codes.shape[1]}").ravel()
    _, first, kind, users = np.unique(
        whole, return_index=True, return_inverse=True, return_counts=True
    )
    distinct = codes[first]
    filled, commonest = distinct.copy(), np.argsort(-users, kind="stable")
    for column, values in enumerate(distinct.T):
        gaps = np.flatnonzero((values == 0) & distinct.any(axis=1))
        known = commonest[((values > 0) & (values <= _MAX_CLASSES))[commonest]][:_MAX_PROFILES]
        if len(gaps) and len(known):
            others = np.delete(distinct, column, axis=1)
            forest = RandomForestClassifier(
                _TREES, max_depth=_DEPTH, bootstrap=False, random_state=seed % 2**32
            )
            forest.fit(others[known], values[known], sample_weight=users[known])
            for rows in np.array_split(gaps, 1 + len(gaps) // _PREDICTED_AT_ONCE):
                filled[rows, column] = forest.predict(others[rows])
    return profiles._replace(codes=np.concatenate([filled[kind], profiles.codes[-1:]]))
