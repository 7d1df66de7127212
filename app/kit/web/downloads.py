from collections.abc import Iterable
from pathlib import PurePath

from fastapi.responses import StreamingResponse

_MEDIA_TYPES = {
    ".csv": "text/csv",
    ".jsonl": "application/x-ndjson",
    ".md": "text/markdown",
    ".yml": "application/yaml",
}


def download(pieces: Iterable[str], filename: str) -> StreamingResponse:
    headers = {
        "Content-Disposition": f'attachment; filename="{filename}"',
        "Cache-Control": "no-store",
    }
    return StreamingResponse(
        pieces, media_type=_MEDIA_TYPES[PurePath(filename).suffix], headers=headers
    )
