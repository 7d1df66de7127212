"""Edge's files. It sets 88 MB aside for each index, as holes that take no disk until written."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

# Writing into a hole on a full disk would kill the process.
LEAST_FREE_BYTES = 8 * 2**20
# Building takes about so much even for a small index.
BUILD_BYTES = 16 * 2**20
_HOLE = bytes(2**14)


def has_room(folder: Path, size: int = 0) -> bool:
    return shutil.disk_usage(folder).free > LEAST_FREE_BYTES + size


def copy_to_build_on(folder: Path, target: Path) -> bool:
    """False if the disk has no room for the copy and for what is built from it."""
    size = sum(path.stat().st_blocks * 512 for path in folder.rglob("*"))
    with suppress(OSError):
        if has_room(folder, 2 * size + BUILD_BYTES):
            shutil.copytree(folder, target, copy_function=_copy_with_holes)
            return True
    return False


def _copy_with_holes(source: str, target: str) -> None:
    with open(source, "rb") as reading, open(target, "wb") as writing:
        while block := reading.read(len(_HOLE)):
            if block == _HOLE:
                writing.seek(len(block), os.SEEK_CUR)
            else:
                writing.write(block)
        writing.truncate()
