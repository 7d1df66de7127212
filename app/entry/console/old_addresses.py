"""Where the pages of earlier versions are now, for bookmarks and links in digests."""

_MOVED = {
    "/library/bin": "/knowledge?state=bin",
    "/library/knowledge.md": "/knowledge/export/knowledge.md",
    "/library/export.md": "/knowledge/export/corrections.md",
    "/library/export": "/knowledge/export/knowledge",
    "/library": "/knowledge",
    "/lessons": "/knowledge",
    "/playground": "/knowledge/try",
    "/reflections": "/conversations/learning",
    "/setup": "/settings/apps",
    "/rules": "/settings",
}


def new_address(path: str) -> str | None:
    moved = (new + path.removeprefix(old) for old, new in _MOVED.items() if path.startswith(old))
    return next(moved, None)
