"""Small logs with a known structure."""

import numpy as np
import pandas as pd

from freshrank.core.arrays import DAY
from freshrank.core.ids import NO_ID, id_key
from freshrank.core.rules import rules_from
from freshrank.offline.recall.histories import EVENT, arrange, fold_histories
from freshrank.offline.recall.weighing import weigh_all
from freshrank.schemas.settings import Settings

START = 1_500_000_000 // DAY * DAY
END = START + 8 * DAY
CLUBS, CLUB_SIZE = 6, 12
PV, BUY = 0, 3
RULES = rules_from(Settings())


def club_log(users=150, events=60, seed=0):
    """Each user browses their own club's categories, and keeps to one for each half hour."""
    rng = np.random.default_rng(seed)
    user = np.repeat(np.arange(users), events // 3)
    category = 1 + user % CLUBS * CLUB_SIZE + (CLUB_SIZE * rng.random(len(user)) ** 2).astype(int)
    visits = {"user": user, "time_stamp": rng.integers(START, END - 1800, len(user))}
    log = pd.DataFrame(visits | {"cate": category, "brand": 1000 + category // 2})
    log = log.loc[log.index.repeat(3)].reset_index(drop=True)
    log["time_stamp"] += rng.integers(0, 1800, len(log))
    log["btag"] = rng.choice(["pv", "fav", "cart", "buy"], len(log), p=[0.9, 0.03, 0.04, 0.03])
    return log.sample(frac=1, random_state=seed)


def write_folder(folder, log):
    """The log, and three ads for each of its categories."""
    folder.mkdir()
    log.to_csv(folder / "behavior_log.csv", index=False)
    categories = np.repeat(1 + np.arange(CLUBS * CLUB_SIZE), 3)
    ads = {"adgroup_id": np.arange(len(categories)), "cate_id": categories}
    pd.DataFrame(ads | {"brand": 1000 + categories // 2}).to_csv(
        folder / "ad_feature.csv", index=False
    )
    return str(folder)


def category_scores(model, events):
    """One user's scores by category, best first. An event is (time, behaviour, category)."""
    rows = [(1, id_key(category), NO_ID, time, kind) for time, kind, category in events]
    folded = fold_histories(arrange(np.array(rows, EVENT)), [2**32], np.ones(1, bool), RULES)
    index = model.catalog.axes[0].lookup
    weighed = weigh_all(folded[0].states, np.zeros(1, np.int64), 0, index, model.tastes[0], RULES)
    order = np.argsort(-weighed.scores, kind="stable")
    return dict(zip(index.keys[weighed.rows[order]].tolist(), weighed.scores[order], strict=True))
