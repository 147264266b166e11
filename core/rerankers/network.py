"""Neural networks, scored by ONNX Runtime."""

import os

import numpy as np

from freshrank.core.arrays import Floats, Longs
from freshrank.core.features import BRAND_ID, CATEGORY_ID
from freshrank.core.rerankers.vocabulary import Vocabulary
from freshrank.core.reranking import Rerank, Reranker, Shortlist

STEP_LEVELS = 64
_AXIS_FIELDS = np.array([[CATEGORY_ID], [BRAND_ID]])

# ONNX Runtime reports its use to its maker, unless this is set before it starts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def network_inputs(vocabulary: Vocabulary, rows: Shortlist, reads_recent: bool) -> dict[str, Longs]:
    """A step's id takes the code that the same category or brand has as a field."""
    inputs = {"codes": vocabulary.codes(rows.fields).astype(np.int64)}
    if reads_recent:
        steps = np.minimum(rows.recent, STEP_LEVELS - 1).astype(np.int64)
        steps[..., 0] = vocabulary.codes(rows.recent[..., 0], _AXIS_FIELDS)
        inputs |= {"steps": steps, "request": rows.request.astype(np.int64)}
    return inputs


def load(reranker: Reranker) -> Rerank:
    import onnxruntime  # an extra

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a shortlist is too small to share out
    session = onnxruntime.InferenceSession(reranker.program, options, ["CPUExecutionProvider"])
    vocabulary, reads_recent = Vocabulary(reranker.arrays), reranker.reads_recent

    def score(rows: Shortlist) -> Floats:
        added: Floats = session.run(None, network_inputs(vocabulary, rows, reads_recent))[0]
        return rows.logits + added

    return score
