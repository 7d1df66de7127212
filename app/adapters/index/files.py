"""Edge's files. It sets 88 MB aside for each index, as holes that take no disk until written."""

import os
import shutil
from pathlib import Path

# Writing into a hole on a full disk would kill the process.
LEAST_FREE_BYTES = 8 * 2**20
_HOLE = bytes(2**14)


def has_room(folder: Path, *, copies: int = 0) -> bool:
    """Whether the folder's disk takes more points, and that many copies of the folder."""
    used = sum(path.stat().st_blocks * 512 for path in folder.rglob("*")) if copies else 0
    return shutil.disk_usage(folder).free > LEAST_FREE_BYTES + copies * used


def copy_with_holes(source: str, target: str) -> None:
    with open(source, "rb") as reading, open(target, "wb") as writing:
        while block := reading.read(len(_HOLE)):
            if block == _HOLE:
                writing.seek(len(block), os.SEEK_CUR)
            else:
                writing.write(block)
        writing.truncate()
