"""The download cache, which every home shares."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from freshrank.stores.progress import stderr

PINS = Path(__file__).parent / "pins"


def read_pins(file: Path) -> dict[str, str]:
    """Each name in a pin file, which is in the format of `sha256sum`, and its checksum."""
    return {name: sha256 for sha256, name in map(str.split, file.read_text().splitlines())}


def cached(name: str, contents: object, fill: Callable[[Path], None]) -> Path:
    """A folder that `fill` has completed once for these `contents`.

    A `fill` that was cut short leaves no mark, so the next call runs it again.
    """
    root = Path(os.environ.get("FRESHRANK_CACHE") or user_cache_path("freshrank")).absolute()
    folder = root / f"{name}-{hashlib.sha256(repr(contents).encode()).hexdigest()[:12]}"
    complete = folder / ".complete"
    if not complete.exists():
        root.mkdir(parents=True, exist_ok=True)
        if Path(f"{folder}.lock").exists():
            stderr.print(f"Going on with an earlier download of {name} ...")
        with FileLock(f"{folder}.lock"):
            if not complete.exists():
                folder.mkdir(exist_ok=True)
                fill(folder)
                complete.touch()
    return folder
