"""An archive from which executors import freshrank and its libraries."""

import sysconfig
import tarfile
from pathlib import Path

from freshrank.schemas.errors import UserError
from freshrank.stores.progress import progress

# Executors have Spark's own copies, and the links of a checkout lead nowhere on other machines.
_THEIR_OWN = ("pyspark", "py4j", "freshrank")
# PyTorch and its GPU libraries weigh gigabytes, and only the driver trains with them.
_DRIVER_ONLY = ("torch", "triton", "nvidia", "cuda")


def pack_environment(file: Path) -> None:
    """Packs this Python's installed packages. Spark unpacks them, as numba needs real files."""
    if file.suffix != ".tar":
        raise UserError(f"Spark tells an archive's format by its name: end {file} with .tar.")
    roots = {Path(sysconfig.get_path(kind)).resolve() for kind in ("purelib", "platlib")}
    members = [
        member
        for root in roots
        for member in root.iterdir()
        if member.stem.split("-")[0] not in _THEIR_OWN + _DRIVER_ONLY
    ]
    members.append(Path(__file__).parents[1])
    try:
        with (
            tarfile.open(file, "w", dereference=True) as archive,
            progress(f"Packing {file}", len(members)) as advance,
        ):
            for member in members:
                archive.add(member, member.name)
                advance(1)
    except OSError as error:
        raise UserError(f"Cannot write {file}: {error}") from None
