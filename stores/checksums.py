"""SHA256SUMS, in the form that `sha256sum -c` reads. A version exists once it has that file."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SUMS = "SHA256SUMS"


def _digests(files: list[Path]) -> list[str]:
    def digest(file: Path) -> str:
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(digest, files))


def list_sums(folder: Path) -> bytes:
    files = sorted(folder.iterdir())
    pairs = zip(_digests(files), files, strict=True)
    return "".join(f"{digest}  {file.name}\n" for digest, file in pairs).encode()


def parse_sums(content: bytes) -> dict[str, str]:
    """Each file's digest, by name."""
    return {line[66:]: line[:64] for line in content.decode().splitlines()}


def check_content(name: str, content: bytes, sums: dict[str, str]) -> None:
    if hashlib.sha256(content).hexdigest() != sums.get(name):
        raise ValueError(f"{name} does not match its checksum")


def check_folder(folder: Path, sums: dict[str, str]) -> None:
    # Hidden files are a file browser's or a file system's own.
    files = [file for file in folder.glob("[!.]*") if file.name != SUMS]
    found = dict(zip((file.name for file in files), _digests(files), strict=True))
    for name in sorted(found.keys() | sums.keys()):
        if name not in found:
            raise ValueError(f"{name} is missing")
        if found[name] != sums.get(name):
            raise ValueError(f"{name} does not match its checksum")
