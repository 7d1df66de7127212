from collections.abc import Iterable
from pathlib import PurePath
from urllib.parse import quote

from fastapi.responses import StreamingResponse

_MEDIA_TYPES = {
    ".csv": "text/csv",
    ".jsonl": "application/x-ndjson",
    ".md": "text/markdown",
    ".yml": "application/yaml",
}


def download(pieces: Iterable[str], filename: str) -> StreamingResponse:
    quoted = quote(filename, safe="")
    named = f'filename="{filename}"' if quoted == filename else f"filename*=utf-8''{quoted}"
    headers = {
        "Content-Disposition": f"attachment; {named}",
        "Cache-Control": "no-store",
    }
    return StreamingResponse(
        pieces, media_type=_MEDIA_TYPES[PurePath(filename).suffix], headers=headers
    )
