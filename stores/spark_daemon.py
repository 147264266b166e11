"""The process from which Spark forks its Python workers: PySpark's own, made quicker."""

import gc
import os
import sys
from pathlib import Path

NICENESS_VARIABLE = "WORKER_NICENESS"


def _is_zipped_copy(entry: str) -> bool:
    """Whether Spark has put an archive from within the installed pyspark on the path."""
    return any(f.name == "pyspark" and str(f.parent) in sys.path for f in Path(entry).parents)


class _FreezeImports:
    """Hides what imports have built from the full collection that follows every task.

    Walking pandas and numba would otherwise take longer than a small micro-batch does.
    """

    modules = 0

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        if phase == "stop" and info["generation"] == 2 and len(sys.modules) != self.modules:
            self.modules = len(sys.modules)
            gc.freeze()


if __name__ == "__main__":
    os.nice(int(os.environ.get(NICENESS_VARIABLE, 0)))
    # Python keeps no bytecode for a zip, so each worker would compile PySpark anew.
    sys.path[:] = [entry for entry in sys.path if not _is_zipped_copy(entry)]
    gc.callbacks.append(_FreezeImports())

    from pyspark.daemon import manager

    manager()
