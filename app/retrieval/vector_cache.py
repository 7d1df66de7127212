"""Packs a lesson's vectors into one value, each under a checksum of its text."""

import struct
from collections.abc import Iterable, Mapping
from zlib import crc32

import numpy as np

from app.providers.vectors import Matrix

_STORED = np.dtype("<f2")


def pack(vectors: Mapping[str, Matrix]) -> bytes:
    header = np.array([len(vectors), *(crc32(text.encode()) for text in vectors)], "<u4")
    return header.tobytes() + np.array(list(vectors.values()), _STORED).tobytes()


def split(packed: bytes | None, texts: Iterable[str]) -> dict[str, bytes]:
    """The vectors of those texts that have one, for `widen` to read all at once."""
    if not packed:
        return {}
    count = int.from_bytes(packed[:4], "little")
    start = 4 + 4 * count
    size = (len(packed) - start) // count
    checksums = struct.unpack_from(f"<{count}I", packed, 4)
    starts = dict(zip(checksums, range(start, len(packed), size), strict=True))
    return {t: packed[at : at + size] for t in texts if (at := starts.get(crc32(t.encode())))}


def widen(vectors: Mapping[str, bytes]) -> dict[str, Matrix]:
    if not vectors:
        return {}
    rows = np.frombuffer(b"".join(vectors.values()), _STORED).astype(np.float32)
    return dict(zip(vectors, rows.reshape(len(vectors), -1), strict=True))


def dimensions(vector: bytes) -> int:
    return len(vector) // _STORED.itemsize


def unpack(packed: bytes | None, texts: Iterable[str]) -> dict[str, Matrix]:
    """The vectors of those texts that have one."""
    return widen(split(packed, texts))
