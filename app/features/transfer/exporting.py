"""Writes a workspace's knowledge out, a batch at a time. The Markdown holds nothing that traffic moves."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge import repository
from app.core.knowledge.audience import Audience, holds
from app.core.knowledge.models import Event, Item
from app.core.knowledge.prompt import describe
from app.core.record import sources
from app.core.workspaces.actor import Actor
from app.features.feedback import experiments, statistics
from app.features.transfer.records import (
    COLUMNS,
    KIND_LABELS,
    STATUS_LABELS,
    EventRecord,
    ItemRecord,
    TriggerRecord,
    WorkspaceRecord,
)
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.inputs import join_names
from app.kit.tabular import to_cell
from app.kit.text import as_text, one_line

_WORDS = {
    "en": {
        "title": "Knowledge",
        "fact": "Facts",
        "lesson": "Lessons",
        "example": "Examples",
        "only_for": "Only for the app {}.",
        "domain": "In the domain {}.",
        "expires_at": "Until {:%Y-%m-%d}.",
    },
    "zh": {
        "title": "知识",
        "fact": "事实",
        "lesson": "经验",
        "example": "示例",
        "only_for": "仅限应用 {}。",
        "domain": "所属领域 {}。",
        "expires_at": "有效期至 {:%Y-%m-%d}。",
    },
}
# What would begin a heading, a list, a quotation, a tag or a link.
_MARKUP = re.compile(r"^[#>+*=`~-]|(?<=^\d)[.)](?= )|<(?=[A-Za-z/!])|(?<=\])\(")
BATCH_SIZE = 500
FileFormat = Literal["jsonl", "csv", "md"]
Language = Literal["en", "zh"]


def _as_text(line: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(line))


def _entry(item: Item, language: str) -> str:
    words = _WORDS[language]
    lines = describe(item, chinese=language == "zh", with_confidence=False)
    limits = (name for name in ("only_for", "domain", "expires_at") if getattr(item, name))
    notes = " ".join(words[name].format(getattr(item, name)) for name in limits)
    # An answer may be code, whose lines and indents count.
    is_block = item.kind == "example" and len(lines) > 2
    lines = [*(lines[:1] if is_block else lines), *filter(None, [notes])]
    text = "- " + "\\\n  ".join(map(_as_text, lines))
    if is_block:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", item.right_action))])
        text += "".join(f"\n  {line}" for line in (fence, *item.right_action.splitlines(), fence))
    return f"{text}\n"


def write(db: Database, actor: Actor, language: str) -> Iterator[tuple[str, int]]:
    words = _WORDS[language]
    yield f"# {words['title']}\n", 0
    for kind in ("fact", "lesson", "example"):
        query = repository.in_workspace(actor).filter_by(kind=kind, status="active")
        query = query.where(repository.IS_SHARED)
        heading, cursor = f"\n## {words[kind]}\n\n", ""
        while True:
            with db.read() as session:
                items = session.scalars(
                    query.where(Item.id > cursor).order_by(Item.id).limit(BATCH_SIZE)
                ).all()
                lookup = partial(session.get, Item)
                live = [x for x in items if holds(x, Audience.of_item(x), now(), lookup)]
            if not items:
                break
            cursor = items[-1].id
            if live:
                yield heading + "".join(_entry(item, language) for item in live), len(live)
                heading = ""


def export(
    db: Database, actor: Actor, format: FileFormat, language: Language = "en"
) -> Iterator[tuple[str, int]]:
    """Pieces of the file, each with the number of lessons in it."""
    if format == "md":
        yield from write(db, actor, language)
        return
    query = repository.in_workspace(actor).order_by(Item.id)
    if format == "csv":
        query = query.where(Item.kind != "correction", repository.IS_SHARED)
        header = [names.split()[0] if language == "zh" else name for name, names in COLUMNS.items()]
        # Without the byte order mark, Excel garbles Chinese.
        yield "\ufeff" + _csv([header]), 0
    else:
        yield (
            WorkspaceRecord(rules=actor.rules, scenes=actor.scenes).model_dump_json(
                exclude={"rules": _unchanged(actor)}
            )
            + "\n",
            0,
        )
    cursor = ""
    while True:
        with db.read() as session:
            batch = query.where(Item.id > cursor).limit(BATCH_SIZE)
            if not (items := session.scalars(batch).all()):
                return
            text = (
                _csv([_cells(actor, x, language) for x in items])
                if format == "csv"
                else _jsonl(session, items)
            )
        cursor = items[-1].id
        yield text, len(items)


def _unchanged(actor: Actor) -> set[str]:
    return type(actor.rules).model_fields.keys() - actor.rules.model_fields_set


def _cells(actor: Actor, lesson: Item, language: Language) -> list[str]:
    hints = {
        column: "\n".join(item["text"] for item in lesson.triggers if item["kind"] == kind)
        for column, kind in (("triggers", "written"), ("counter_examples", "counter"))
    }
    values: dict[str, Any] = {name: getattr(lesson, name, None) for name in COLUMNS} | hints
    values["guards"] = join_names(lesson.guards)
    values["expires_at"] = lesson.expires_at and f"{lesson.expires_at:%Y-%m-%d %H:%M:%S}"
    values["pinned"], values["enforced"] = lesson.pinned or None, lesson.enforced or None
    if lesson.kind != "lesson":
        values |= {"problem": None, "right_action": None}
    if language == "zh":
        values["kind"] = KIND_LABELS[lesson.kind]
        values |= {"scene": actor.scenes[lesson.scene], "status": STATUS_LABELS[lesson.status]}
    return [to_cell(as_text(value)) for value in values.values()]


def _csv(rows: Sequence[Sequence[str]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def _jsonl(session: Session, items: Sequence[Item]) -> str:
    ids, events = [item.id for item in items], defaultdict(list)
    for event in session.scalars(
        sa.select(Event).where(Event.item_id.in_(ids)).order_by(Event.version)
    ):
        events[event.item_id].append(EventRecord.model_validate(event))
    counts = experiments.of_lessons(session, items)
    records = list(map(ItemRecord.model_validate, items))
    for record in records:
        record.history = events[record.id]
        tallies = counts[record.id].tallies
        record.tallies = {rate: (n[0], n[1], n[2], n[3]) for rate, n in tallies.items()}
        if by_rate := counts[record.id].entered:
            shown, withheld = statistics.totals(by_rate, 2)
            record.exposures = shown, withheld
            record.exposures_by_rate = {rate: (n[0], n[1]) for rate, n in by_rate.items()}
    cited: list[TriggerRecord | EventRecord] = []
    for record in records:
        cited += [*record.triggers, *record.history]
    labels = sources.labels(session, {x.run_id for x in cited})
    for x in cited:
        x.run_id = x.run_id and labels[x.run_id]
    return "".join(record.model_dump_json() + "\n" for record in records)
