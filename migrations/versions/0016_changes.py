"""Acts are changes that can be undone, and one rule decides which of two items is served."""

from collections import defaultdict
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"

JSON = sa.JSON(none_as_null=True)
WORDING = {"problem", "wrong_action", "right_action", "tool", "parameters"}
TAUGHT = "A reviewer taught it"
INVERSE = {"supersedes": "superseded_by"}
JOINED = {
    **dict.fromkeys(["unquoted", "unchecked", "unsourced_figure", "not_passed"], "unsupported"),
    **dict.fromkeys(["changing", "from_context", "follow_up"], "one_occasion"),
    **dict.fromkeys(["recurred", "unmerged"], "look_alike"),
    **dict.fromkeys(["draft", "review_all", "high_confidence"], "held"),
}

items = sa.table(
    "experiences",
    *map(sa.column, ("id", "workspace_id", "kind", "status", "domain", "only_for", "revision")),
    *map(sa.column, ("question_key", "run_id", "reflection_id", "stated_in")),
    *(sa.column(name, sa.Boolean) for name in ("reviewed", "believed", "in_review", "pinned")),
    *(sa.column(name, sa.DateTime) for name in ("created_at", "said_at")),
    *(sa.column(name, JSON) for name in ("links", "review_reasons")),
)
events = sa.table(
    "events",
    *map(sa.column, ("experience_id", "version", "action", "actor", "reason", "change_id")),
    *(sa.column(name, JSON) for name in ("before", "after")),
    sa.column("created_at", sa.DateTime),
)
workspaces = sa.table("workspaces", sa.column("id"), sa.column("revision", sa.BigInteger))

Item = dict[str, Any]


def upgrade() -> None:
    changes = op.create_table(
        "changes",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("workspace_id", sa.Integer(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("by_reviewer", sa.Boolean(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("run_id", sa.Text()),
        sa.Column("undoes", sa.Text()),
        sa.Column("is_undone", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_changes"),
        sa.ForeignKeyConstraint(["workspace_id"], ["workspaces.id"], "fk_changes_workspace_id"),
    )
    op.create_index("ix_changes_workspace_id_id", "changes", ["workspace_id", "id"])
    op.create_index("ix_changes_run_id", "changes", ["run_id"])
    with op.batch_alter_table("events") as table:
        table.add_column(sa.Column("change_id", sa.Text()))
        table.create_foreign_key("fk_events_change_id", "changes", ["change_id"], ["id"])
        table.create_index("ix_events_change_id", ["change_id"])
    op.add_column("experiences", sa.Column("said_at", sa.DateTime()))
    op.add_column(
        "experiences",
        sa.Column("believed", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
    op.add_column(
        "experiences", sa.Column("stated_in", sa.Text(), nullable=False, server_default="")
    )
    _rank()
    with op.batch_alter_table("experiences") as table:
        table.alter_column("said_at", existing_type=sa.DateTime(), nullable=False)
        table.create_index(
            "ix_experiences_workspace_id_needs_comparing_stated_in",
            ["workspace_id", "needs_comparing", "stated_in"],
        )
    _list_what_runs_taught(changes)
    _join_reasons()
    _decide_open_conflicts()


def _update_items(values: dict[str, Item]) -> None:
    if rows := [{"item": id} | own for id, own in values.items()]:
        op.get_bind().execute(items.update().where(items.c.id == sa.bindparam("item")), rows)


def _update_events(values: dict[tuple[str, int], Item]) -> None:
    if rows := [{"item": id, "number": version} | own for (id, version), own in values.items()]:
        chosen = events.c.experience_id == sa.bindparam("item")
        update = events.update().where(chosen, events.c.version == sa.bindparam("number"))
        op.get_bind().execute(update, rows)


def _rank() -> None:
    """An item was said when it was last worded. Only a person's word puts a fact or an example on."""
    connection = op.get_bind()
    is_on = items.c.status == "active"
    on_staffs_word = items.c.reflection_id.is_not(None) & items.c.only_for.is_not(None)
    is_believed = items.c.reviewed | (
        is_on & (items.c.kind.in_(("fact", "example")) | on_staffs_word)
    )
    connection.execute(items.update().values(said_at=items.c.created_at, believed=is_believed))
    edits = sa.select(events.c.experience_id, events.c.before, events.c.created_at)
    edits = edits.where(events.c.action.in_(("edited", "approved", "restored", "linked")))
    reworded: dict[str, datetime] = {
        id: at
        for id, before, at in connection.execute(edits.order_by(events.c.version))
        if WORDING & (before or {}).keys()
    }
    _update_items({id: {"said_at": at} for id, at in reworded.items()})


def _list_what_runs_taught(changes: sa.Table) -> None:
    """So that an answer's correction can still be undone, with what it replaced."""
    connection = op.get_bind()
    created = sa.select(items.c["id", "workspace_id", "run_id", "reflection_id", "kind"], events)
    created = created.join(events, events.c.experience_id == items.c.id)
    of_others = events.c.experience_id.in_(sa.bindparam("ids", expanding=True))
    linked = sa.select(events).where(of_others, events.c.action == "linked")
    listed, members = [], {}
    for row in connection.execute(
        created.where(events.c.action == "created", items.c.run_id.is_not(None))
    ).all():
        if not (row.reflection_id or row.kind == "correction" or row.reason == TAUGHT):
            # It was written by hand, and only cites the run.
            continue
        is_taught = bool(row.after.get("reviewed"))
        copied = "id", "workspace_id", "actor", "reason", "run_id", "created_at"
        listed.append(
            {name: getattr(row, name) for name in copied}
            | {"action": "taught" if is_taught else "learned"}
            | {"by_reviewer": is_taught, "is_undone": False}
        )
        members[row.id, row.version] = {"change_id": row.id}
        others = [link["id"] for link in row.after.get("links", ())]
        for event in connection.execute(linked, {"ids": others}) if others else ():
            had, has = (str(x.get("links")) for x in (event.before or {}, event.after))
            if "status" in (event.before or {}) and row.id in has and row.id not in had:
                members[event.experience_id, event.version] = {"change_id": row.id}
    op.bulk_insert(changes, listed)
    _update_events(members)


def _joined(reasons: list[Item]) -> list[Item]:
    """A reason's words are no longer stored with it."""
    pairs = dict.fromkeys((JOINED.get(x["code"], x["code"]), x["other_id"]) for x in reasons)
    return [{"code": code, "other_id": other_id} for code, other_id in pairs]


def _join_reasons() -> None:
    connection = op.get_bind()
    stored = connection.execute(sa.select(items.c.id, items.c.review_reasons))
    _update_items({id: {"review_reasons": _joined(reasons)} for id, reasons in stored if reasons})
    for column in (events.c.before, events.c.after):
        with_reasons = sa.cast(column, sa.Text).contains('"detail"')
        query = sa.select(events.c.experience_id, events.c.version, column).where(with_reasons)
        _update_events(
            {
                (id, version): {column.name: fields | {"review_reasons": _joined(reasons)}}
                for id, version, fields in connection.execute(query)
                if (reasons := fields.get("review_reasons"))
            }
        )


def _join(first: Item, second: Item, kind: str, *, learned: bool) -> None:
    for one, other, seen_as in ((first, second, kind), (second, first, INVERSE.get(kind, kind))):
        kept = [link for link in one["links"] if link["id"] != other["id"]]
        one["links"] = [*kept, {"id": other["id"], "kind": seen_as, "learned": learned}]


def _order(item: Item) -> tuple[bool, datetime, str]:
    return item["believed"], item["said_at"], item["id"]


def _overlap(first: Item, second: Item) -> bool:
    return all(
        None in (first[x], second[x]) or first[x] == second[x] for x in ("domain", "only_for")
    )


def _link_of(item: Item, other: Item) -> Item:
    return next((link for link in item["links"] if link["id"] == other["id"]), {"kind": None})


def _decide_open_conflicts() -> None:
    """Serving used to pick a side each time. Now a link says which."""
    connection = op.get_bind()
    stored = {row["id"]: dict(row) for row in connection.execute(sa.select(items)).mappings()}
    now = {id: dict(item) for id, item in stored.items()}
    answers = defaultdict(list)
    for item in now.values():
        for link in item["links"]:
            other = now.get(link["id"])
            if (
                other
                and link["kind"] == "supersedes"
                and item["status"] == other["status"] == "active"
            ):
                # A reviewer had turned the older one on again, and both were served.
                _join(item, other, "distinct", learned=False)
        if item["question_key"] and item["status"] == "active":
            answers[item["workspace_id"], item["question_key"]].append(item)
    for item in now.values():
        _link_reasons(item, now)
    for same in answers.values():
        for newer, older in ((x, y) for x in same for y in same if _order(x) > _order(y)):
            if _overlap(newer, older) and _link_of(newer, older)["kind"] in (None, "distinct"):
                # If an edit has turned their order round, Review asks.
                _join(newer, older, "supersedes", learned=newer["id"] < older["id"])
    for item in now.values():
        for link in item["links"]:
            other = now.get(link["id"])
            if (
                other
                and link["kind"] == "conflicts"
                and item["status"] == other["status"] == "active"
            ):
                _decide(*sorted((item, other), key=_order, reverse=True))
    for item in now.values():
        _give_reasons(item, now)
    _store([item for id, item in now.items() if item != stored[id]])


def _decide(winner: Item, loser: Item) -> None:
    if not _overlap(winner, loser):
        for one, other in ((winner, loser), (loser, winner)):
            one["links"] = [link for link in one["links"] if link["id"] != other["id"]]
    elif loser["pinned"] and not winner["reviewed"]:
        reason = {"code": "conflict", "other_id": loser["id"]}
        others = [x for x in winner["review_reasons"] if x != reason]
        winner.update(status="pending", in_review=True, review_reasons=[*others, reason])
    else:
        _join(winner, loser, "supersedes", learned=True)


def _link_reasons(item: Item, now: dict[str, Item]) -> None:
    for reason in item["review_reasons"]:
        if (other := now.get(reason["other_id"])) is None:
            continue
        kind = _link_of(item, other)["kind"]
        if reason["code"] == "conflict" and kind is None:
            _join(item, other, "conflicts", learned=True)
        elif (
            reason["code"] == "replaced" and kind == "supersedes" and other["status"] == "rejected"
        ):
            # Until a reviewer confirms it, the older one stays on, behind its replacement.
            _join(item, other, "supersedes", learned=True)
            other.update(status="active", believed=True)


def _give_reasons(item: Item, now: dict[str, Item]) -> None:
    reasons = item["review_reasons"]
    if item["status"] == "active":
        reasons = [x for x in reasons if x["code"] not in ("conflict", "replaced")]
        reasons += [
            {"code": "replaced", "other_id": link["id"]}
            for link in item["links"]
            if (link["kind"], link["learned"]) == ("supersedes", True)
            and now.get(link["id"], {}).get("status") == "active"
        ]
    if reasons != item["review_reasons"]:
        item["review_reasons"], item["in_review"] = reasons, bool(reasons)


def _store(changed: list[Item]) -> None:
    """A new revision has the index follow."""
    connection = op.get_bind()
    revisions: dict[int, int] = {
        x.id: x.revision for x in connection.execute(sa.select(workspaces))
    }
    for item in changed:
        item["revision"] = revisions[item["workspace_id"]] = revisions[item["workspace_id"]] + 1
    decided = "status", "believed", "links", "review_reasons", "in_review", "revision"
    _update_items({item["id"]: {name: item[name] for name in decided} for item in changed})
    for id in {item["workspace_id"] for item in changed}:
        theirs = workspaces.update().where(workspaces.c.id == id)
        connection.execute(theirs.values(revision=revisions[id]))
