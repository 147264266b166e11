"""Readies a version's ranker, so that no request waits for an import or a compiler."""

import numpy as np

from freshrank.core.features import FIELDS
from freshrank.core.reranking import Reranker, Shortlist, new_recent, open_reranker
from freshrank.schemas.errors import UserError
from freshrank.stores.extras import need_extra
from freshrank.stores.versions import RefusedVersion


def ready_reranker(reranker: Reranker, version: str) -> None:
    if reranker.runtime == "network":
        try:
            need_extra("onnx", f"Ranking with {reranker.name}, as model version {version} does,")
        except UserError as error:
            raise RefusedVersion(str(error)) from None
    fields = np.zeros((1, len(FIELDS)), np.int32)
    blank = Shortlist(fields, np.zeros(1, np.int32), np.zeros(1, np.float32), new_recent(1))
    open_reranker(reranker)(blank)
