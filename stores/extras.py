"""The optional extras. A checkout installs one when it is first needed."""

import importlib
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from freshrank.schemas.errors import UserError

_MODULES = {"onnx": ("onnxruntime",), "deep": ("onnxruntime", "onnx", "onnxscript", "torch")}


def need_extra(extra: str, purpose: str) -> None:
    """`purpose` starts a sentence, as in "Serving dcn"."""
    venv = Path(sys.prefix)
    if (venv / "installed-base").exists():  # `./run` built it
        if not (venv / f"installed-{extra}").exists():
            bootstrap = venv.parent / "deploy" / "bootstrap.py"
            python = Path(sys.base_prefix, "bin", "python{}.{}".format(*sys.version_info))
            if subprocess.run([python, "-I", bootstrap, extra]).returncode:
                raise UserError(f"{purpose} needs the `{extra}` extra, which failed to install.")
            importlib.invalidate_caches()
    elif not all(map(find_spec, _MODULES[extra])):
        raise UserError(
            f"{purpose} needs the `{extra}` extra. Install freshrank again with it, as in "
            f'`pip install ".[{extra}]"` or `pip install "freshrank-VERSION.whl[{extra}]"`.'
        )
