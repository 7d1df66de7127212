"""A generation is a keyword index and a vector index that were built to the same recipe.

A new recipe gives new index names, so a rebuild never touches the indexes that serve.
"""

from dataclasses import dataclass

from pydantic import BaseModel
from sqlalchemy.orm import Session

from app.kit.clock import new_id
from app.kit.database import properties
from app.kit.text import digest
from app.search.embedding_model import EmbeddingModel, revision_of
from app.search.sync import IndexSync

# Raise it when a point's vector or fields change. Every store then rebuilds its index.
INDEX_FORMAT = 3
_REINDEX_REQUEST = "reindex_request"
_SERVING = "serving_index"


class Recipe(BaseModel, frozen=True):
    reindex_request: str
    # A digest of the embedding endpoint's address.
    endpoint: str
    model: str
    model_revision: str

    @property
    def keywords_name(self) -> str:
        return f"keywords-{digest(INDEX_FORMAT, self.reindex_request)[:12]}"

    @property
    def vectors_name(self) -> str:
        parts = (INDEX_FORMAT, self.reindex_request, self.model, self.model_revision)
        return f"vectors-{digest(*parts)[:12]}"


@dataclass(frozen=True)
class Generation:
    recipe: Recipe
    model: EmbeddingModel
    keywords: IndexSync
    vectors: IndexSync

    @property
    def syncs(self) -> tuple[IndexSync, IndexSync]:
        return self.keywords, self.vectors

    def holds_all_of(self, other: "Generation") -> bool:
        """It lacks at most the lessons that the other lacks too, such as one that can't be embedded."""
        return all(
            ours.is_reconciled and ours.backlog.ids() <= theirs.backlog.ids()
            for ours, theirs in zip(self.syncs, other.syncs, strict=True)
        )


def wanted_recipe(session: Session, endpoint: str | None, model: str) -> Recipe:
    return Recipe(
        reindex_request=properties.get(session, _REINDEX_REQUEST),
        endpoint=digest(endpoint),
        model=model,
        model_revision=revision_of(session, model),
    )


def request_rebuild(session: Session) -> None:
    properties.put(session, _REINDEX_REQUEST, new_id())


def serving_recipe(session: Session) -> Recipe | None:
    stored = properties.get(session, _SERVING)
    return Recipe.model_validate_json(stored) if stored else None


def record_serving(session: Session, recipe: Recipe) -> None:
    properties.put(session, _SERVING, recipe.model_dump_json())
