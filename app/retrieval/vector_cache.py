"""Packs a lesson's vectors into one value, each under a checksum of its text."""

from collections.abc import Iterable, Mapping
from zlib import crc32

import numpy as np

from app.providers.vectors import Matrix


def pack(vectors: Mapping[str, Matrix]) -> bytes:
    header = np.array([len(vectors), *(crc32(text.encode()) for text in vectors)], "<u4")
    return header.tobytes() + np.array(list(vectors.values()), "<f2").tobytes()


def unpack(packed: bytes | None, texts: Iterable[str]) -> dict[str, Matrix]:
    """The vectors of those texts that have one."""
    if not packed:
        return {}
    count = int.from_bytes(packed[:4], "little")
    checksums = np.frombuffer(packed, "<u4", count, offset=4).tolist()
    rows = np.frombuffer(packed, "<f2", offset=4 + 4 * count).astype(np.float32).reshape(count, -1)
    by_checksum = dict(zip(checksums, rows, strict=True))
    return {t: row for t in texts if (row := by_checksum.get(crc32(t.encode()))) is not None}
