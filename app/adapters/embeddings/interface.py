from collections.abc import Sequence
from typing import Protocol

from app.adapters.vectors import Matrix


class EmbeddingsUnavailable(Exception):
    pass


class Embedder(Protocol):
    model: str
    # Why the last attempt failed; empty if it worked.
    trouble: str

    def embed(self, texts: Sequence[str], *, asker: int | None = None) -> Matrix:
        """One unit vector for each text. Raises EmbeddingsUnavailable.

        `asker` is the workspace whose request waits for them. Without one, it is background work.
        """

    def wait_until_loaded(self, seconds: float | None = None) -> None:
        """Wait for the first attempt to load the model, whether or not it works."""
