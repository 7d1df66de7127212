from collections.abc import AsyncIterator
from tempfile import SpooledTemporaryFile
from typing import IO, Annotated

from fastapi import Depends, Request

from app.features.api.routing import Reviewer
from app.kit.web import bodies


async def _uploaded(request: Request, _: Reviewer) -> AsyncIterator[IO[bytes]]:
    """The body, or the file in a form, kept on disk while it is read."""
    if bodies.is_multipart(request):
        async with bodies.multipart(request, bodies.MAX_FILE_BYTES) as form:
            yield bodies.uploaded_file(form)
        return
    with SpooledTemporaryFile(2**20) as file:
        async for chunk in bodies.chunks(request, bodies.MAX_FILE_BYTES):
            file.write(chunk)
        file.seek(0)
        yield file


UploadedFile = Annotated[IO[bytes], Depends(_uploaded)]
