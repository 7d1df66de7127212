"""Takes a change back, with all its items and tests, or not at all."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session, aliased, lazyload

from app.core.knowledge import changes, confidence, gate, history, links, triggers
from app.core.knowledge.history import ChangeSet
from app.core.knowledge.models import Change, Event, Exposure, Item
from app.core.record import addresses, cases
from app.core.record.cases import Case
from app.core.record.models import Run
from app.core.record.retrievals import Enrolment
from app.core.workspaces.actor import Actor
from app.features.changes import listing
from app.features.feedback import service as feedback
from app.features.knowledge import editing, merging
from app.features.learning import teaching
from app.features.learning.models import Reflection
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.errors import Conflict
from app.kit.messages import say
from app.search.writer import IndexWriter

_AS_THEY_WERE = {*history.CONTENT, *history.REACH, "kind", "guards", "check", "status"}
_AS_THEY_WERE |= {"draft", "reviewed", "believed", "confidential"}
_UNDONE_ALREADY = "There is nothing to undo here.", "Someone may have undone it already."


def undo(
    db: Database,
    writer: IndexWriter,
    actor: Actor,
    id: str,
    note: str | None = None,
    *,
    with_approvals: bool = False,
) -> ChangeSet:
    """`with_approvals` first undoes the later changes that only approved or confirmed it."""
    with editing.acting(db, writer, actor, "undone", note) as change:
        undone = listing.get(change.session, actor, id)
        if undone.is_undone:
            raise Conflict(*_UNDONE_ALREADY)
        change.undoes = id
        for approval in _approvals(change.session, undone) if with_approvals else ():
            _revert(change, approval)
        _revert(change, undone)
        if undone.action == "taught" and undone.run_id:
            _end_teaching(change, undone.run_id)
        if not change.items:
            raise Conflict("All that it touched has been removed for good.", "Nothing was changed.")
        change.begin()
    return change


def undo_teaching(db: Database, writer: IndexWriter, actor: Actor, run_id: str) -> ChangeSet:
    """Undo all that reviewers have taught on a run."""
    with editing.acting(db, writer, actor, "undone", say("The correction was undone")) as change:
        run = addresses.get_run(change.session, actor, run_id)
        if not teaching.version_of(change.session, run):
            raise Conflict(*_UNDONE_ALREADY)
        for undone in _taught(change, run.id):
            for approval in _approvals(change.session, undone):
                _revert(change, approval, even_if_changed=True)
            # The person means the answer's correction, also if they have reworded it since.
            _revert(change, undone, even_if_changed=True)
        _end_teaching(change, run.id)
    return change


def _approvals(session: Session, undone: Change) -> list[Change]:
    """The later changes that did nothing but agree with its statements, the last first."""
    stated = sa.select(Event.item_id).filter_by(change_id=undone.id).where(Event.action != "linked")
    agreeing = sa.select(Change).filter_by(is_undone=False).order_by(Change.id.desc())
    agreeing = agreeing.where(
        Change.id > undone.id,
        Change.action.in_(("approved", "replaced")),
        Change.id.in_(sa.select(Event.change_id).where(Event.item_id.in_(stated))),
    )

    def only_agrees(later: Change) -> bool:
        made = sa.select(Event).filter_by(change_id=later.id)
        # The items that it decided on, as against those that gave way to them.
        decided = [x for x in session.scalars(made) if x.after["status"] == "active"]
        others = sa.select(Item.id).where(Item.id.in_([x.item_id for x in decided]))
        unrelated = set(session.scalars(others.where(Item.id.not_in(stated))))
        is_reworded = any((x.before or {}).keys() & set(history.WORDING) for x in decided)
        approves_more = any(x.item_id in unrelated and _is_approval(x) for x in decided)
        return not (is_reworded or approves_more) and any(
            x.item_id not in unrelated for x in decided
        )

    return list(filter(only_agrees, session.scalars(agreeing).all()))


def _is_approval(event: Event) -> bool:
    return event.action == "approved" or bool((event.before or {}).keys() & {"status", "reviewed"})


def _revert(change: ChangeSet, undone: Change, *, even_if_changed: bool = False) -> None:
    session, change.keep_measurement = change.session, True
    made = sa.select(Event, Item).join(Item).where(Event.change_id == undone.id)
    rows = session.execute(made.options(lazyload("*")).order_by(Event.version.desc())).all()
    if not even_if_changed:
        _require_unchanged_since(session, undone, rows)
    for _, item in rows:
        change.edit(item)
    for event, item in rows:
        if event.before is None:
            gate.settle(item, "deleted")
        else:
            _take_back(change, item, event.before, event.after)
    for event, item in rows:
        if event.before and "merged_into" in event.before:
            _set_keeper(change, item, event.before["merged_into"])
    # Undoing an undo brings the first change back into force.
    step: Change | None = undone
    while step:
        step.is_undone = not step.is_undone
        step = session.get(Change, step.undoes) if step.undoes else None


def _require_unchanged_since(
    session: Session, undone: Change, rows: Sequence[sa.Row[Event, Item]]
) -> None:
    """Later changes stand in the way, unless they have left the item as they found it."""
    items = {item.id: item for _, item in rows}
    own_items = {
        x.item_id for x, _ in rows if x.before is None or x.before.keys() & changes.DECIDED
    }
    own = aliased(Event)
    later = sa.select(Event).join(own, own.item_id == Event.item_id)
    later = later.where(own.change_id == undone.id, Event.version > own.version)
    since: dict[str, list[Event]] = defaultdict(list)
    for event in session.scalars(later.where(Event.change_id != undone.id).order_by(Event.version)):
        since[event.item_id].append(event)
    for id, events in since.items():
        found = {name: x for event in reversed(events) for name, x in (event.before or {}).items()}
        current = history.snapshot(items[id])
        # One that it only linked to matters if it has been turned off in favour of this change.
        gave_way = items[id].status == "rejected" and own_items.intersection(
            links.of_kind(items[id], "superseded_by")
        )
        differs = any(found[name] != current[name] for name in found.keys() & changes.DECIDED)
        if differs and (id in own_items or gave_way):
            raise Conflict(
                say("{name} has changed {id} since.", name=events[-1].actor, id=id),
                "Nothing was undone. Undo the later change first.",
            )


def _take_back(
    change: ChangeSet, item: Item, before: Mapping[str, Any], after: Mapping[str, Any]
) -> None:
    """Undo one version. What other changes have added to its lists since then stays."""
    cases.follow_answer(change.session, item, before.get("right_action", item.right_action))
    if "problem" in before:
        triggers.outdate_hints(item)
    item.update({name: before[name] for name in before.keys() & _AS_THEY_WERE})
    for name in before.keys() & {"expires_at", "said_at"}:
        setattr(item, name, before[name] and datetime.fromisoformat(before[name]))
    if "confidence" in before:
        confidence.anchor(item, before["confidence"], now())
    if "links" in before:
        old, new = ({link["id"]: link for link in x["links"]} for x in (before, after))
        ids = {id for id in old | new if old.get(id) != new.get(id)}
        kept = [link for link in item.links if link["id"] not in ids]
        item.links = [*kept, *(link for id, link in old.items() if id in ids)]
    if (had := before.get("review_reasons")) is not None:
        added = [x for x in item.review_reasons if x not in (*had, *after["review_reasons"])]
        item.review_reasons = [*had, *added]
    if item.status in ("active", "pending"):
        item.in_review = bool(item.review_reasons)
    else:
        gate.settle(item, item.status)
    if "trigger_ids" in before:
        gone = set(after["trigger_ids"]) - set(before["trigger_ids"])
        ids = {*before["trigger_ids"], *map(triggers.versioned_id, item.triggers)} - gone
        item.triggers = triggers.as_of(change.session, item, ids)
    if measured := before.get("measurement"):
        _resume_experiment(change.session, item, measured)


def _resume_experiment(session: Session, item: Item, measured: Mapping[str, Any]) -> None:
    for name, value in measured.items():
        setattr(item, name, value)
    begun_since = sa.delete(Exposure).where(Exposure.experiment > item.experiment)
    session.execute(begun_since.filter_by(item_id=item.id))
    enrolled_since = sa.delete(Enrolment).where(Enrolment.experiment > item.experiment)
    session.execute(enrolled_since.filter_by(subject=item.id))


def _set_keeper(change: ChangeSet, copy: Item, keeper_id: str | None) -> None:
    if keeper := change.session.get(Item, keeper_id or copy.merged_into or ""):
        (merging.take_in if keeper_id else merging.take_out)(change, change.edit(keeper), copy)
    copy.merged_into = keeper_id


def _taught(change: ChangeSet, run_id: str) -> Sequence[Change]:
    standing = sa.select(Change).filter_by(
        workspace_id=change.actor.workspace_id, action="taught", run_id=run_id, is_undone=False
    )
    return change.session.scalars(standing.order_by(Change.id.desc())).all()


def _end_teaching(change: ChangeSet, run_id: str) -> None:
    """The tests lose the items that went. With the run's last teaching, its verdict goes too."""
    session, workspace_id = change.session, change.actor.workspace_id
    gone = {item.id for item in change.items if item.status != "active"}
    is_over = not _taught(change, run_id)
    ours = sa.select(Case).filter_by(workspace_id=workspace_id, run_id=run_id)
    for case in session.scalars(ours).all():
        case.lesson_ids = [id for id in case.lesson_ids if id not in gone]
        examples = sa.select(Item).filter_by(kind="example", status="active")
        example = session.scalar(examples.where(Item.id.in_(case.lesson_ids)))
        case.expected = example.answer if example else None
        mistake = case.moment["steps"][-1]
        case.kept &= not is_over
        # A case stays only for what the run had taught before.
        if is_over and not (case.lesson_ids and (mistake["text"] or mistake["tool"])):
            session.delete(case)
    if is_over and (run := session.get(Run, run_id)):
        feedback.judge(session, change.actor, run, "reviewer", None)
        waiting = sa.delete(Reflection).filter_by(run_id=run_id, speaker="reviewer")
        session.execute(waiting.where(Reflection.status != "done"))
