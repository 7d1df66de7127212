def points_in(index):
    """The revision of each point of a small index."""
    return index.page("", 10_000).revisions
