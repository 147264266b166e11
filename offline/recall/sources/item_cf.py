"""Item-based collaborative filtering: keys are alike if the same users hold them."""

from freshrank.core.arrays import Floats, Ints
from freshrank.offline.recall.scores import Scores
from freshrank.offline.recall.sources.learnt import LINKS, Neighbors, damping
from freshrank.offline.recall.sources.similarity import rated, similarity, strongest
from freshrank.schemas.settings import Settings


def learn(scores: Scores, settings: Settings) -> Neighbors:
    cf = settings.recall.cf
    by_user = rated(scores.matrix(), cf.similarity)
    by_key = by_user.T.tocsr()
    alike, damped = similarity(by_key, cf.similarity), damping(scores.holders, cf.damping)

    def rescore(rows: Ints, others: Ints, dots: Floats) -> Floats:
        return alike(rows, others, dots) * damped[others]

    return strongest(by_key, by_user, LINKS, rescore).scaled()
