"""Opens a file that may be packed, and names the kinds of file that are not read."""

import gzip
import io
import zlib
from pathlib import PurePosixPath
from typing import IO, cast
from zipfile import BadZipFile, ZipFile

from app.kit.errors import Invalid, TooLarge
from app.kit.messages import say

MAX_UNPACKED_BYTES = 1024 * 2**20
CHUNK = 2**20
_GZIP, _ZIP, _OLD_EXCEL = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# By how a file begins.
_NOT_READ = {
    b"%PDF-": "PDF",
    b"PAR1": "Parquet",
    b"ARROW1": "Arrow",
    b"SQLite format": "SQLite",
    b"7z\xbc\xaf": "7z",
    b"Rar!": "RAR",
    b"BZh9": "bzip2",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"{\\rtf": "RTF",
    b"<?xml": "XML",
    b"<!DOCTYPE": "HTML",
    b"<!doctype": "HTML",
    b"<html": "HTML",
}
# By a file that the archive holds.
_ZIPPED = {
    "word/document.xml": "Word",
    "content.xml": "OpenDocument",
    "Index/Document.iwa": "Numbers",
}
_TAR_MARK = slice(257, 262)


def not_read(format: str) -> Invalid:
    return Invalid(
        say("The file's format is {format}, which can't be imported.", format=format),
        "Use an Excel workbook, CSV, JSON or JSONL.",
        field="file",
    )


def _start_of(stream: IO[bytes]) -> bytes:
    start = stream.read(_TAR_MARK.stop)
    stream.seek(0)
    return start


def is_workbook(stream: IO[bytes]) -> bool:
    """Of what `unpacked` gives."""
    return _start_of(stream).startswith(_ZIP)


def unpacked(stream: IO[bytes]) -> IO[bytes]:
    """The file itself, or the one in a gzip or zip file. That is unpacked as it is read."""
    start = _start_of(stream)
    try:
        if start.startswith(_GZIP):
            stream = _whole(cast(IO[bytes], gzip.GzipFile(fileobj=stream, mode="rb")))
        elif start.startswith(_ZIP):
            stream = _member(stream)
    # A password raises RuntimeError.
    except (BadZipFile, EOFError, OSError, RuntimeError, ValueError, zlib.error):
        raise Invalid(
            "The file is a damaged workbook or packed file, or has a password.",
            "Download or save it again.",
            field="file",
        ) from None
    _refuse_others(_start_of(stream))
    return stream


def _whole(stream: IO[bytes]) -> IO[bytes]:
    """An archive's own word on its size can't be trusted."""
    while stream.read(CHUNK):
        if stream.tell() > MAX_UNPACKED_BYTES:
            raise TooLarge(
                say("Unpacked, it is over {limit} MB.", limit=MAX_UNPACKED_BYTES // 2**20),
                "Send less at a time.",
                field="file",
            )
    stream.seek(0)
    return stream


def _member(stream: IO[bytes]) -> IO[bytes]:
    archive = ZipFile(stream)
    names = [x for x in archive.namelist() if not x.endswith("/")]
    names = [x for x in names if not PurePosixPath(x).name.startswith(".")]
    if any(name.startswith("xl/") for name in names):
        stream.seek(0)
        return stream
    if format := next((_ZIPPED[name] for name in names if name in _ZIPPED), None):
        raise not_read(format)
    # As ChatGPT and Claude pack an account's data.
    names = [x for x in names if x == "conversations.json"] or names
    if len(names) != 1:
        raise Invalid(
            say("The zip file holds {count} files.", count=len(names)),
            "Unpack it, and import one at a time.",
            field="file",
        )
    return _whole(archive.open(names[0]))


def _refuse_others(start: bytes) -> None:
    if start.startswith(_OLD_EXCEL):
        raise Invalid(
            "The file is in Excel's old format, or has a password.",
            "Save it again as .xlsx or CSV.",
            field="file",
        )
    if start[_TAR_MARK] == b"ustar":
        raise not_read("tar")
    for mark, format in _NOT_READ.items():
        if start.lstrip(b"\xef\xbb\xbf \r\n").startswith(mark):
            raise not_read(format)


def as_checked_text(stream: IO[bytes], encoding: str) -> tuple[IO[str], int]:
    """With the length of its longest line. A file that can't be decoded to its end is refused."""
    try:
        text = io.TextIOWrapper(stream, encoding, "surrogateescape", newline="")
    except (LookupError, ValueError):
        raise Invalid(
            "There is no such encoding.", "Try gb18030, cp1252 or utf-16.", field="encoding"
        ) from None
    number, length, longest = 1, 0, 0
    try:
        while part := text.readline(CHUNK):
            part.encode()
            length += len(part)
            longest = max(longest, length)
            if part.endswith(("\n", "\r")):
                number, length = number + 1, 0
    except UnicodeError:
        raise Invalid(
            say(
                "The file is not text in {encoding}: see its line {line}. Nothing was imported.",
                encoding=text.encoding.removesuffix("-sig"),
                line=number,
            ),
            'Save it as "CSV UTF-8", or name its encoding: gb18030 for Excel in Chinese.',
            field="encoding",
        ) from None
    text.seek(0)
    return text, longest
