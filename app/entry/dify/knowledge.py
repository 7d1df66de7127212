"""Serves knowledge as Dify's External Knowledge API expects it, under its metadata conditions."""

import operator
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

import sqlalchemy as sa
from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, model_validator

from app.core.knowledge.models import Item
from app.core.knowledge.prompt import describe, examples_block, facts_block, inert
from app.core.knowledge.schemas import Domain
from app.core.record.addresses import Address
from app.core.record.models import Call
from app.core.workspaces.actor import Actor
from app.features.serving import log
from app.features.serving.choosing import Selection, choose
from app.features.serving.lessons import priority
from app.features.serving.schemas import Query
from app.features.serving.service import Retriever
from app.features.serving.situations import situation_of
from app.kit.clock import new_id
from app.kit.database.engine import Database
from app.kit.errors import NotFound
from app.kit.inputs import Folded, Input, Structured, example, is_blank, structured
from app.kit.text import as_text, fold, is_chinese, shorten

_MOMENT = TypeAdapter(datetime)
EVERYTHING = "all"
_METADATA = (
    "kind",
    "scene",
    "domain",
    "tool",
    "app",
    "confidence",
    "hit_count",
    "created_at",
    "updated_at",
)


def _text(value: Any) -> str:
    return fold(as_text(value))


def _choices(value: Any) -> set[str]:
    value = structured(value)
    return {_text(item) for item in (value if isinstance(value, list) else _text(value).split(","))}


def _number(value: Any) -> float:
    return value.timestamp() if isinstance(value, datetime) else float(value)


def _moment(value: Any) -> datetime:
    moment = _MOMENT.validate_python(value)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _equal(ours: Any, theirs: Any) -> bool:
    try:
        return _number(ours) == _number(theirs)
    except (ValueError, TypeError):
        return _text(ours) == _text(theirs)


_TESTS: dict[str, Callable[[Any, Any], bool]] = {
    "contains": lambda ours, theirs: _text(theirs) in _text(ours),
    "start with": lambda ours, theirs: _text(ours).startswith(_text(theirs)),
    "end with": lambda ours, theirs: _text(ours).endswith(_text(theirs)),
    "is": _equal,
    "=": _equal,
    "in": lambda ours, theirs: _text(ours) in _choices(theirs),
    "empty": lambda ours, _: is_blank(ours),
}
_NEGATED = {
    "not contains": "contains",
    "is not": "is",
    "≠": "=",
    "not in": "in",
    "not empty": "empty",
}
_ORDERS: dict[str, tuple[Callable[[Any], Any], Callable[[Any, Any], bool]]] = {
    ">": (_number, operator.gt),
    "<": (_number, operator.lt),
    "≥": (_number, operator.ge),
    "≤": (_number, operator.le),
    "before": (_moment, operator.lt),
    "after": (_moment, operator.gt),
}


class Condition(Input):
    # Older versions of Dify's docs show a list of names.
    name: Annotated[
        list[str], BeforeValidator(lambda name: [name] if isinstance(name, str) else name)
    ]
    comparison_operator: str
    value: Any = None

    @model_validator(mode="after")
    def _is_answerable(self) -> Self:
        if self.comparison_operator not in {*_TESTS, *_NEGATED, *_ORDERS}:
            raise ValueError(
                f"use one of the operators {', '.join([*_TESTS, *_NEGATED, *_ORDERS])}"
            )
        if self.comparison_operator in _ORDERS:
            try:
                _ORDERS[self.comparison_operator][0](self.value)
            except (ValueError, TypeError, OverflowError):
                raise ValueError(
                    "this operator needs a number, or a date for before and after"
                ) from None
        return self

    def holds(self, metadata: Mapping[str, Any]) -> bool:
        return any(self._holds_for(metadata.get(name)) for name in self.name)

    def _holds_for(self, ours: Any) -> bool:
        name = self.comparison_operator
        if name not in _ORDERS:
            return _TESTS[_NEGATED.get(name, name)](ours, self.value) != (name in _NEGATED)
        convert, compare = _ORDERS[name]
        try:
            return compare(convert(ours), convert(self.value))
        except (ValueError, TypeError):
            return False


class Conditions(Input):
    logical_operator: Annotated[Literal["and", "or"], Folded] = "and"
    conditions: list[Condition] = Field(default_factory=list, max_length=50)

    def hold(self, metadata: Mapping[str, Any]) -> bool:
        combine = any if self.logical_operator == "or" and self.conditions else all
        return combine(condition.holds(metadata) for condition in self.conditions)


class RetrievalSetting(Input):
    top_k: int | None = Field(None, ge=0)
    score_threshold: float = 0


class KnowledgeRequest(Input):
    model_config = example(
        knowledge_id="all",
        query="When will I get my refund?",
        retrieval_setting={"top_k": 3, "score_threshold": 0},
    )

    knowledge_id: Domain = Field(EVERYTHING, description="A domain, or `all`.")
    query: Query = ""
    retrieval_setting: Annotated[RetrievalSetting, Structured] = RetrievalSetting()
    metadata_condition: Annotated[Conditions, Structured] = Conditions()


class Record(BaseModel):
    content: str
    score: float
    title: str
    metadata: dict[str, Any]


class KnowledgeReply(BaseModel):
    records: list[Record]


def _metadata(lesson: Item) -> dict[str, Any]:
    return {"document_id": lesson.id} | {name: getattr(lesson, name) for name in _METADATA}


def _require_domain(db: Database, actor: Actor, domain: str) -> None:
    """Refuse an unknown domain. A misspelt one would serve only the general layer, unnoticed."""
    with db.read() as session:
        for model in (Item, Call):
            if session.scalar(
                sa.select(
                    sa.exists().where(
                        model.workspace_id == actor.workspace_id, model.domain == domain
                    )
                )
            ):
                return
    raise NotFound(
        "No lesson or run has this domain yet.",
        "Check the spelling, or use `all`.",
        field="knowledge_id",
    )


def retrieve(retriever: Retriever, actor: Actor, request: KnowledgeRequest) -> KnowledgeReply:
    # When an address is saved, Dify probes it with an empty query.
    if not request.query:
        return KnowledgeReply(records=[])
    started = time.perf_counter()
    domain = None if request.knowledge_id == EVERYTHING else request.knowledge_id
    if domain:
        _require_domain(retriever.db, actor, domain)
    conditions, setting = request.metadata_condition, request.retrieval_setting
    search = retriever.searcher.search(actor, situation_of([], request.query))
    found = choose(
        search,
        Address(domain=domain),
        selector=retriever.selector,
        accepts=(lambda item: conditions.hold(_metadata(item))) if conditions.conditions else None,
        with_corrections=True,
    )
    chosen = [match for match in found.lessons if match.score >= setting.score_threshold]
    # All facts are one record, and so are the examples, or Dify's few places would not hold them.
    places = setting.top_k or actor.rules.top_k + 2
    facts = found.facts
    chosen = sorted(chosen, key=priority, reverse=True)[
        : min(places - bool(facts), actor.rules.top_k)
    ]
    examples = found.examples if bool(facts) + len(chosen) < places else ()
    id = new_id()
    entry = log.Entry(
        id,
        Address(id, domain=domain),
        search.situation,
        Selection(facts, chosen, examples),
        by_knowledge_api=True,
        to_judge=retriever.for_teaching(search.situation, found),
    )
    served = log.record(retriever.db, actor, entry, seconds=time.perf_counter() - started)
    records = [
        Record(
            content="\n".join(describe(lesson, chinese=is_chinese(request.query))),
            score=score,
            title=shorten(inert(lesson.problem), 80),
            metadata=_metadata(lesson) | {"retrieval_id": id},
        )
        for lesson, score in served.lessons
    ]
    return KnowledgeReply(
        records=[
            *_as_record(facts_block(facts), "fact", id),
            *records,
            *_as_record(examples_block(examples), "example", id),
        ]
    )


def _as_record(block: str, kind: str, retrieval_id: str) -> list[Record]:
    metadata = {"document_id": f"{kind}s", "kind": kind, "retrieval_id": retrieval_id}
    title = block.partition("\n")[0].lstrip("# ")
    return [Record(content=block, score=1, title=title, metadata=metadata)] if block else []
