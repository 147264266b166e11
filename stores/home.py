"""Folders and files in the home, which only its owner may read."""

import os
from pathlib import Path

from freshrank.schemas.errors import UserError


def home_folder(home: Path, *parts: str) -> Path:
    folder = home
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        for part in parts:
            folder /= part
            folder.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"Cannot make {folder}: {error.strerror}. Set FRESHRANK_HOME to a writable folder."
        ) from None
    return folder


def write_atomically(file: Path, content: bytes) -> None:
    draft = file.with_name(f".{file.name}.{os.getpid()}")
    draft.touch(mode=0o600)
    draft.write_bytes(content)
    draft.replace(file)
