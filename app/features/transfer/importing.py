"""Reads lessons in, a batch a transaction. Importing the same file again changes nothing."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import islice, permutations
from typing import IO, NamedTuple

import sqlalchemy as sa
from pydantic import ValidationError
from sqlalchemy.orm import Session

from app.core.knowledge import admission, gate, history, kinds, links, replacing, repository
from app.core.knowledge.audience import overlap
from app.core.knowledge.history import ChangeSet
from app.core.knowledge.models import Event, Exposure, Item, RetrievedCount
from app.core.record import sources
from app.core.workspaces.actor import Actor, scene_slug
from app.core.workspaces.models import Workspace
from app.core.workspaces.rules import Rules
from app.features.knowledge import items
from app.features.transfer import reading, repeats, updating
from app.features.transfer.reading import ItemOptions
from app.features.transfer.records import (
    COLUMNS,
    EventRecord,
    ItemRecord,
    PlainRow,
    TriggerRecord,
    WorkspaceRecord,
)
from app.features.transfer.report import MAX_LISTED_ROWS, ImportReport, described
from app.kit.clock import new_id
from app.kit.database.engine import Database
from app.kit.errors import Problem
from app.kit.jobs import queue
from app.kit.messages import say, sentences
from app.kit.priority import yielding
from app.kit.text import digest

# On SQLite, a retrieval's log waits while a batch is stored.
BATCH_SIZE = 64
# More than this is a column of something else.
MAX_NEW_SCENES = 20
_NOT_COLUMNS = ("type", "history", "retrieved", "exposures", "exposures_by_rate")


class _Parsed(NamedTuple):
    line: int
    given: PlainRow | ItemRecord
    # A plain row's draft, or else the record again.
    item: Item | ItemRecord


def import_file(
    db: Database,
    actor: Actor,
    stream: IO[bytes],
    options: ItemOptions,
    report: ImportReport,
) -> Iterator[list[str]]:
    """Fills the report, and yields the ids of each batch once it is stored."""
    table = reading.table_of(stream, options)
    if options.dry_run:
        reading.preview(actor, table, options, report)
        return
    rows, ours, change_id = iter(table), set[str](), new_id()
    # By the ids of the plain rows' lessons.
    lines: dict[str, int] = {}
    undecided: list[str] = []
    edited = repeats.edited_since(db, actor)
    while batch := list(islice(rows, BATCH_SIZE)):
        parsed: list[_Parsed] = []
        updated: list[str] = []
        for row in yielding(batch):
            try:
                if row.values.get("type") == "workspace":
                    record = WorkspaceRecord.model_validate(row.values)
                    actor = _add_scenes(db, actor, record.scenes, report)
                    _take_rules(db, actor, record.rules, report, is_wanted=options.rules)
                    continue
                if reading.is_update(row, options):
                    updated += updating.apply(db, actor, row, report, change_id)
                    continue
                item = reading.parse(row)
                if not actor.find_scene(item.scene):
                    actor = _add_scenes(db, actor, {scene_slug(item.scene): item.scene}, report)
                item.scene = actor.scene(item.scene)
                draft = admission.draft_of(actor, item) if isinstance(item, PlainRow) else item
                parsed.append(_Parsed(row.line, item, draft))
            except (ValidationError, Problem) as error:
                report.note(row.line, "failed", described(error, table.columns))
        with updating.importing(db, actor, change_id) as change:
            ids = _store(change, parsed, report, ours, edited)
        records = (x.item for x in parsed if isinstance(x.item, ItemRecord))
        undecided += {x.id for x in records if x.is_undecided}.intersection(ids)
        _warn_of_replaced(parsed, report)
        report.change_id = change_id if change.is_made or updated else report.change_id
        lines |= {x.item.id: x.line for x in parsed if isinstance(x.item, Item) and x.item.id}
        report.imported += len(ids)
        report.rows.sort(key=lambda note: note.line)
        report.note_ignored(table)
        yield ids + updated
    _settle_records(db, actor, change_id, ours, undecided)
    for id, message in islice(updating.warnings(db, actor, lines), MAX_LISTED_ROWS):
        report.warn(lines[id], message)


def _add_scenes(db: Database, actor: Actor, scenes: dict[str, str], report: ImportReport) -> Actor:
    if len(report.scenes_added) >= MAX_NEW_SCENES:
        return actor
    with db.write(actor.workspace_id) as session:
        workspace = session.get_one(Workspace, actor.workspace_id)
        new = {slug: label for slug, label in scenes.items() if slug not in workspace.scenes}
        workspace.scenes = workspace.scenes | new
    report.scenes_added += new.values()
    return replace(actor, scenes=workspace.scenes)


def _take_rules(
    db: Database, actor: Actor, rules: Rules, report: ImportReport, *, is_wanted: bool
) -> None:
    """They need an admin, and never overwrite one that was set here."""
    with db.write(actor.workspace_id) as session:
        workspace = session.get_one(Workspace, actor.workspace_id)
        for name, value in rules.model_dump(mode="json", exclude_defaults=True).items():
            if is_wanted and actor.can("admin") and name not in workspace.rules:
                workspace.rules = workspace.rules | {name: value}
                report.rules_changed[name] = value
            elif workspace.rules.get(name) != value:
                report.rules_not_taken[name] = value


def _store(
    change: ChangeSet,
    parsed: Sequence[_Parsed],
    report: ImportReport,
    ours: set[str],
    edited: Mapping[str, str],
) -> list[str]:
    """`ours` collects the ids of this file's exported lessons, which may be twins of each other."""
    session, actor = change.session, change.actor
    prints = [history.fingerprint(item) for *_, item in parsed]
    same_wording = sa.select(Item.fingerprint, Item.id, Item.status).where(
        Item.workspace_id == actor.workspace_id,
        Item.fingerprint.in_(prints),
        Item.status != "deleted",
    )
    standing = {
        (row.fingerprint, row.status == "active"): row.id for row in session.execute(same_wording)
    }
    wanted = [
        id
        for *_, item in parsed
        if isinstance(item, ItemRecord)
        for id in (item.id, local_id(actor, item.id))
    ]
    owners = dict(
        session.execute(sa.select(Item.id, Item.workspace_id).where(Item.id.in_(wanted))).all()
    )
    stored: list[Item] = []
    for (line, given, item), fingerprint in zip(parsed, prints, strict=True):
        if isinstance(item, ItemRecord):
            if owners.get(item.id, actor.workspace_id) != actor.workspace_id:
                _rename(actor, item)
            # A rejected or merged twin of a lesson is part of the store's history, so it comes along.
            twin = standing.get((fingerprint, item.status == "active"))
            is_history = item.status != "active" and twin in ours
            twin = item.id if item.id in owners else None if is_history else twin
            ours.add(item.id)
        else:
            twin = standing.get((fingerprint, True)) or standing.get((fingerprint, False))
            twin = twin or edited.get(fingerprint)
        if twin:
            message = say("Experience {id} is already there.", id=twin)
            if isinstance(given, PlainRow) and isinstance(item, Item):
                ignored = items.ignored_fields(given, item, known := session.get_one(Item, twin))
                if item.status == "active" and (
                    why := repeats.why_not_served(session, known, fingerprint)
                ):
                    report.warn(line, sentences(message, why), "duplicate")
                message = sentences(message, *map(_not_taken, filter(COLUMNS.get, ignored)))
            report.note(line, "duplicate", message)
            continue
        if isinstance(item, ItemRecord):
            stored.append(_restore(change, item))
        else:
            sources.resolve(session, actor, item)
            change.add(item)
            for column in given.masked_in(item) if isinstance(given, PlainRow) else ():
                report.warn(line, say("A secret in its {column} was masked.", column=say(column)))
            stored.append(item)
        owners[item.id] = actor.workspace_id
        standing[fingerprint, item.status == "active"] = item.id
    if any(lesson.needs_hints for lesson in stored):
        queue.enqueue(session, actor.workspace_id, "hints")
    return [lesson.id for lesson in stored]


def _warn_of_replaced(parsed: Sequence[_Parsed], report: ImportReport) -> None:
    for line, _, item in parsed:
        for id in links.of_kind(item, "supersedes") if isinstance(item, Item) else ():
            report.warn(line, say("It replaces example {id}, which had the same question.", id=id))


def _settle_records(
    db: Database, actor: Actor, change_id: str, ids: Collection[str], undecided: Collection[str]
) -> None:
    """Apply the rule once both sides are there. An export may have a contradiction still open."""
    if not ids:
        return
    with updating.importing(db, actor, change_id) as change:
        _decide(change, undecided)
        queued = repository.in_workspace(actor).filter_by(in_review=True)
        for item in (x for x in change.session.scalars(queued).all() if x.id in ids):
            for reason in change.edit(item, "linked").review_reasons:
                other = change.session.get(Item, reason["other_id"] or "")
                if other is None or other.id not in ids:
                    continue
                if reason["code"] == "conflict" and not links.between(item, other):
                    replacing.oppose(change, item, other)
                elif reason["code"] == "replaced" and other.status == "rejected":
                    replacing.link(change, item, other, "supersedes", learned=True)
                    gate.settle(other, "active")
                    other.believed = True


def _decide(change: ChangeSet, ids: Collection[str]) -> None:
    """Link an older export's items as migration 0016 does, so that both serve the same."""
    found = (change.session.get(Item, id) for id in sorted(ids))
    on = {x.id: x for x in found if x and x.status == "active"}
    answers = defaultdict(list)
    for item in on.values():
        for id in on.keys() & links.of_kind(item, "supersedes"):
            # A reviewer had turned the older one on again, and both were served.
            replacing.link(change, item, on[id], "distinct")
        if links.of_kind(item, "conflicts"):
            change.edit(item, "linked")
        if item.question_key:
            answers[item.question_key].append(item)
    for newer, older in (pair for same in answers.values() for pair in permutations(same, 2)):
        is_open = links.between(newer, older) in (None, "distinct") and overlap(newer, older)
        if is_open and replacing.outranks(newer, older):
            # If an edit has turned their order round, Review asks.
            replacing.link(change, newer, older, "supersedes", learned=newer.id < older.id)


def _not_taken(column: str) -> str:
    return say("Its value for {column} differs, and was left as it is.", column=say(column))


def local_id(actor: Actor, id: str) -> str:
    """A new id for one that another workspace has taken. It sorts by time like the original."""
    return id[:14] + digest(actor.workspace_id, id)[:18]


def _rename(actor: Actor, record: ItemRecord) -> None:
    record.id = local_id(actor, record.id)
    record.merged_into = record.merged_into and local_id(actor, record.merged_into)
    record.companions = {local_id(actor, id): count for id, count in record.companions.items()}
    for link in record.links:
        link.id = local_id(actor, link.id)
    for reason in record.review_reasons:
        reason.other_id = reason.other_id and local_id(actor, reason.other_id)


def _find_runs(session: Session, actor: Actor, record: ItemRecord) -> None:
    """An export has the callers' ids of runs. Put ours in their place."""
    dated: list[tuple[ItemRecord | EventRecord | TriggerRecord, datetime]] = [
        (record, record.created_at),
        *((event, event.created_at) for event in record.history),
        *((hint, record.updated_at) for hint in record.triggers),
    ]
    ids: dict[str, str] = {}
    for part, at in dated:
        if name := part.run_id:
            part.run_id = ids[name] = ids.get(name) or sources.id_of(session, actor, name, at)


def _restore(change: ChangeSet, record: ItemRecord) -> Item:
    session, actor, label = change.session, change.actor, record.run_id
    _find_runs(session, actor, record)
    has_hints = record.reflection_id or any(item.generated for item in record.triggers)
    lesson = Item(
        workspace_id=actor.workspace_id,
        run_label=label,
        needs_hints=record.kind == "lesson" and not has_hints,
        body=kinds.body_of(record.kind, dict(record)),
        **record.model_dump(exclude={*_NOT_COLUMNS, *kinds.COMMON_FIELDS}),
    )
    history.stamp(session, lesson)
    events = [Event(item_id=lesson.id, **event.model_dump()) for event in record.history]
    if not any(event.before is None for event in events):
        # An erasure has taken its first versions.
        first = {"version": 0, "action": "created", "actor": actor.name}
        events.append(Event(item_id=lesson.id, after=history.snapshot(lesson), **first))
    change.begin()
    # Undoing the import then undoes the item's creation.
    next(event for event in events if event.before is None).change_id = change.id
    session.add_all([lesson, *events])
    session.add_all(
        Exposure(
            item_id=lesson.id,
            experiment=lesson.experiment,
            rate=rate,
            shown=shown,
            withheld=withheld,
        )
        for rate, (shown, withheld) in record.entered.items()
    )
    if record.retrieved:
        session.add(RetrievedCount(item_id=lesson.id, count=record.retrieved))
    return lesson
