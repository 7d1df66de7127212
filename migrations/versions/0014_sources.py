"""What a run taught holds the run's id. Rows that needed code of their own become ordinary ones."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa
from alembic import op

# Search words and fingerprints must be those that the running version looks for.
from app.core.record.full_text import SPLIT, WORDS_A_ROW, words_in
from app.kit.text import digest, fold, one_line, shorten, simplified

revision = "0014"
down_revision = "0013"

JSON = sa.JSON(none_as_null=True)
# A lesson may be written during a run that is reported only afterwards.
REPORTED_WITHIN = timedelta(hours=1)
LOOK_ALIKE = "It resembles other knowledge, which may be off or waiting. Decide whether it holds."
WORDING = ("problem", "wrong_action", "right_action", "tool")
VERSIONED = (
    *WORDING,
    *("scene", "domain", "source_query", "parameters", "pinned", "only_for", "kind", "guards"),
    *("confidence", "status", "hit_count", "evidence", "reviewed", "in_review", "review_reasons"),
    *("links", "verdict"),
)


def _table(name: str) -> sa.Table:
    table = sa.Table(name, sa.MetaData(), autoload_with=op.get_bind())
    for column in table.columns:
        if isinstance(column.type, sa.JSON):
            column.type = JSON
    return table


def _rows(query: sa.Select[Any]) -> list[Any]:
    return list(op.get_bind().execute(query))


def _in_pages(query: sa.Select[Any], key: sa.Column[str]) -> Iterator[Any]:
    last = ""
    while rows := _rows(query.where(key > last).order_by(key).limit(500)):
        yield from rows
        last = getattr(rows[-1], key.name)


def _update(table: sa.Table, key: dict[str, Any], **values: Any) -> None:
    op.get_bind().execute(table.update().filter_by(**key).values(values))


def _mentions(column: sa.Column[Any], text: str) -> sa.ColumnElement[bool]:
    return sa.cast(column, sa.Text).contains(text, autoescape=True)


def upgrade() -> None:
    _change_tables()
    Sources().move()
    _rename_reasons()
    Merges().reopen()
    _give_exposures_a_rate()
    _index_words()


def _change_tables() -> None:
    workspace = sa.ForeignKey("workspaces.id", name="fk_sources_workspace_id")
    op.create_table(
        "sources",
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("workspace_id", sa.Integer(), workspace, nullable=False),
        sa.Column("is_label", sa.Boolean(), nullable=False),
        sa.Column("awaited_until", sa.DateTime(), nullable=True),
        sa.PrimaryKeyConstraint("run_id", "name", name="pk_sources"),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_sources_workspace_id_name", "sources", ["workspace_id", "name"])
    for table in ("experiences", "cases"):
        op.add_column(table, sa.Column("run_label", sa.Text(), nullable=True))
        op.execute(f"UPDATE {table} SET run_label = run_id WHERE run_id IS NOT NULL")
    op.drop_index("ix_voices_citation", "voices")
    op.execute("ALTER TABLE voices RENAME COLUMN citation TO run_id")
    op.create_index("ix_voices_run_id", "voices", ["run_id"])
    # Those of the console's forms have no result. The others without a digest are of format 0001.
    op.execute("UPDATE receipts SET request_digest = '' WHERE result_id = ''")
    op.execute("DELETE FROM receipts WHERE request_digest IS NULL")
    with op.batch_alter_table("receipts") as receipts:
        receipts.alter_column("request_digest", nullable=False)
    with op.batch_alter_table("exposures") as exposures:
        exposures.alter_column("rate", server_default=None)


class Sources:
    """Puts an id in the place of each caller's name for a run."""

    def __init__(self) -> None:
        names = ("experiences", "events", "voices", "cases", "runs", "sources")
        self.lessons, self.events, self.voices, self.cases, runs, self.sources = map(_table, names)
        ours = sa.select(runs.c.id, runs.c.created_at).filter_by(workspace_id=sa.bindparam("ours"))
        self._cited = sa.union_all(
            ours.where(runs.c.id == sa.bindparam("name")),
            ours.where(runs.c.name == sa.bindparam("name"), ~runs.c.is_namesake),
        )
        self._gone: set[str] = set()
        # By lesson and name. A claim's voice knows its speaker even if the run has expired.
        self._of_lesson: dict[tuple[str, str], str] = {}

    def _id(self, workspace_id: int, name: str, at: datetime | None, person: str = "") -> str:
        """A run that began after `at` only has the same name. Without `at`, it is known to be gone."""
        execute = op.get_bind().execute
        for run in execute(self._cited, {"ours": workspace_id, "name": name}).all():
            if run.id == name or (at and run.created_at <= at + REPORTED_WITHIN):
                return str(run.id)
        if (id := digest("source", workspace_id, name, person)) not in self._gone:
            self._gone.add(id)
            # A person is a user's digest, or else a conversation's id.
            whose = [digest(kind, person) for kind in ("user", "conversation") if person]
            shared = {"run_id": id, "workspace_id": workspace_id}
            rows = [shared | {"name": x, "is_label": x == name} for x in (name, *whose)]
            execute(self.sources.insert(), rows)
        return id

    def _for_lesson(self, lesson: Any, name: str | None, at: datetime) -> str | None:
        if name and (lesson.id, name) not in self._of_lesson:
            self._of_lesson[lesson.id, name] = self._id(lesson.workspace_id, name, at)
        return name and self._of_lesson[lesson.id, name]

    def move(self) -> None:
        self._move_voices()
        for lesson in _in_pages(sa.select(self.lessons), self.lessons.c.id):
            self._move_lesson(lesson)
        cases = self.cases.c
        cited = sa.select(cases["id", "workspace_id", "run_id", "lesson_ids", "created_at"])
        for case in _in_pages(cited.where(cases.run_id.is_not(None)), cases.id):
            known = (self._of_lesson.get((id, case.run_id)) for id in case.lesson_ids)
            id = next(filter(None, known), None)
            id = id or self._id(case.workspace_id, case.run_id, case.created_at)
            _update(self.cases, {"id": case.id}, run_id=id)
        self._move_lists()

    def _move_voices(self) -> None:
        voices, lessons, reflections = self.voices.c, self.lessons.c, _table("reflections").c
        its_run = sa.select(reflections.run_id).where(reflections.id == voices.reflection_id)
        query = sa.select(
            self.voices,
            lessons.workspace_id,
            lessons.reflection_id.label("first"),
            its_run.scalar_subquery().label("kept"),
        )
        for voice in _rows(query.where(lessons.id == voices.experience_id)):
            id = voice.kept or self._id(voice.workspace_id, voice.run_id, None, voice.person)
            cited = voice.experience_id, voice.run_id
            if voice.reflection_id == voice.first or cited not in self._of_lesson:
                self._of_lesson[cited] = id
            key = {"experience_id": voice.experience_id, "reflection_id": voice.reflection_id}
            _update(self.voices, key, run_id=id)

    def _move_lesson(self, lesson: Any) -> None:
        def moved(hints: list[Any]) -> list[Any]:
            at = lesson.updated_at
            return [x | {"run_id": self._for_lesson(lesson, x["run_id"], at)} for x in hints]

        run_id, events = self._for_lesson(lesson, lesson.run_id, lesson.created_at), self.events.c
        theirs = sa.select(events["version", "run_id", "removed_triggers", "created_at"])
        theirs = theirs.filter_by(experience_id=lesson.id).order_by(events.version)
        citing = events.run_id.is_not(None) | events.removed_triggers.is_not(None)
        for event in _rows(theirs.where(citing)):
            _update(
                self.events,
                {"experience_id": lesson.id, "version": event.version},
                run_id=self._for_lesson(lesson, event.run_id, event.created_at),
                removed_triggers=event.removed_triggers and moved(event.removed_triggers),
            )
        if (hints := moved(lesson.triggers)) != lesson.triggers or run_id:
            _update(self.lessons, {"id": lesson.id}, run_id=run_id, triggers=hints)

    def _move_lists(self) -> None:
        trials, suggestions = _table("trials"), _table("suggestions")
        examples = {x.id for x in _rows(sa.select(self.lessons.c.id).filter_by(kind="example"))}
        listed = sa.select(trials.c["id", "workspace_id", "run_ids", "created_at"])
        for trial in _in_pages(listed, trials.c.id):
            ids = [
                name
                if name in examples
                else self._of_case(trial.workspace_id, name, trial.created_at)
                for name in trial.run_ids
            ]
            _update(trials, {"id": trial.id}, run_ids=ids)
        # An open one takes in later runs, so its own date says nothing.
        today = datetime.now(UTC).replace(tzinfo=None)
        for row in _rows(sa.select(suggestions).where(suggestions.c.kind != "prompt")):
            ids = [self._id(row.workspace_id, name, today) for name in row.sources]
            _update(suggestions, {"id": row.id}, sources=ids)

    def _of_case(self, workspace_id: int, name: str, at: datetime) -> str:
        """A trial may have replayed the case of a run that had expired."""
        cases = self.cases.c
        named = sa.select(cases.run_id).filter_by(workspace_id=workspace_id, run_label=name)
        found = _rows(named.where(cases.created_at <= at).order_by(cases.id.desc()).limit(1))
        return str(found[0].run_id) if found else self._id(workspace_id, name, at)


def _look_alike(other_id: str | None) -> dict[str, Any]:
    return {"code": "look_alike", "detail": LOOK_ALIKE, "other_id": other_id}


def _renamed(values: dict[str, Any] | None) -> dict[str, Any] | None:
    if not (values and values.get("review_reasons")):
        return values
    reasons = [
        _look_alike(x["other_id"]) if x["code"] in ("unmerged", "look_alike") else x
        for x in values["review_reasons"]
    ]
    return values | {"review_reasons": reasons}


def _rename_reasons() -> None:
    def having_one(*columns: sa.Column[Any]) -> sa.ColumnElement[bool]:
        return sa.or_(*(_mentions(x, code) for x in columns for code in ("unmerged", "look_alike")))

    lessons, events = _table("experiences"), _table("events")
    for row in _rows(sa.select(lessons).where(having_one(lessons.c.review_reasons))):
        _update(lessons, {"id": row.id}, **_renamed({"review_reasons": row.review_reasons}) or {})
    for row in _rows(sa.select(events).where(having_one(events.c.before, events.c.after))):
        key = {"experience_id": row.experience_id, "version": row.version}
        _update(events, key, before=_renamed(row.before), after=_renamed(row.after))


def _wording(values: dict[str, Any]) -> list[str]:
    return [fold(values.get(name) or "").rstrip(" .。!！") for name in WORDING]


def _snapshot(lesson: dict[str, Any]) -> dict[str, Any]:
    last_day = lesson["expires_at"]
    return {name: lesson[name] for name in VERSIONED} | {
        "trigger_ids": [f"{x['kind']}:{x['id']}" for x in lesson["triggers"]],
        "expires_at": last_day and last_day.replace(tzinfo=UTC).isoformat(),
    }


def _waiting_beside(keeper: dict[str, Any]) -> dict[str, Any]:
    return {"status": "pending", "in_review": True, "review_reasons": [_look_alike(keeper["id"])]}


class Merges:
    """Format 0001 merged on similarity. Each merge that nobody has decided on is undone, for review."""

    def __init__(self) -> None:
        names = ("experiences", "events", "workspaces", "reflections")
        self.lessons, self.events, self.workspaces, self.reflections = map(_table, names)
        self.now = datetime.now(UTC).replace(tzinfo=None)

    def _find(self, workspace_id: int, **equal: Any) -> dict[str, Any] | None:
        query = sa.select(self.lessons).filter_by(workspace_id=workspace_id, **equal)
        found = _rows(query.where(self.lessons.c.status != "deleted"))
        return dict(found[0]._mapping) if found else None

    def _save(self, old: dict[str, Any] | None, lesson: dict[str, Any]) -> None:
        """As a new version, which the index then follows."""
        execute, ours = op.get_bind().execute, {"id": lesson["workspace_id"]}
        _update(self.workspaces, ours, revision=self.workspaces.c.revision + 1)
        texts = [lesson[name] for name in (*WORDING, "source_query")]
        texts += [x["text"] for x in lesson["triggers"] if x["kind"] != "counter"]
        lesson = lesson | {
            "revision": _rows(sa.select(self.workspaces).filter_by(**ours))[0].revision,
            "search_text": simplified(fold(" ".join(filter(None, texts)))),
            "version": old["version"] + 1 if old else 1,
            "updated_at": self.now,
        }
        if old:
            _update(self.lessons, {"id": lesson["id"]}, **lesson)
        else:
            execute(self.lessons.insert(), lesson)
        after = _snapshot(lesson)
        event = {
            "experience_id": lesson["id"],
            "version": lesson["version"],
            "action": "unmerged" if old else "created",
            "actor": "upgrade",
            "run_id": None if old else lesson["run_id"],
            "before": old and {name: x for name, x in _snapshot(old).items() if x != after[name]},
            "after": after,
            "created_at": self.now,
        }
        execute(self.events.insert(), event)

    def reopen(self) -> None:
        lessons, events, reflections = self.lessons.c, self.events.c, self.reflections.c
        merges = sa.select(events.actor).filter_by(experience_id=lessons.id, action="merged")
        last_merger = merges.order_by(events.version.desc()).limit(1).scalar_subquery()
        merged = sa.select(self.lessons).filter_by(status="archived")
        for copy in _rows(merged.where(lessons.merged_into.is_not(None), last_merger == "hygiene")):
            keeper = self._find(copy.workspace_id, id=copy.merged_into)
            if keeper and keeper["fingerprint"] != copy.fingerprint:
                self._by_hygiene(dict(copy._mapping), keeper)
        # The versions that write a diagnosis never merged on similarity.
        old = sa.select(self.reflections).filter_by(status="done", diagnosis=None)
        old = old.where(_mentions(reflections.findings, '"merged"'))
        for reflection in _in_pages(old, reflections.id):
            findings = [self._by_reflection(reflection, x) for x in reflection.findings]
            _update(self.reflections, {"id": reflection.id}, findings=findings)

    def _by_hygiene(self, copy: dict[str, Any], keeper: dict[str, Any]) -> None:
        """The keeper gives up the counts and hints that it got."""
        texts = [copy["problem"], copy["source_query"], *(x["text"] for x in copy["triggers"])]
        moved = {fold(shorten(one_line(text), 300)) for text in texts if text}
        rest = {
            count: max(keeper[count] - copy[count], int(count == "evidence"))
            for count in ("hit_count", "succeeded", "failed", "evidence")
        }
        rest["triggers"] = [x for x in keeper["triggers"] if fold(x["text"]) not in moved]
        rest["links"] = [x for x in keeper["links"] if x["id"] != copy["id"]]
        self._save(keeper, keeper | rest)
        links = [x for x in copy["links"] if x["id"] != keeper["id"]]
        self._save(copy, copy | _waiting_beside(keeper) | {"links": links, "merged_into": None})

    def _by_reflection(self, reflection: Any, finding: dict[str, Any]) -> dict[str, Any]:
        """A new lesson was counted as evidence for a stored one, and only its finding has the words."""
        if finding["result"] != "merged" or finding.get("checked"):
            return finding
        keeper, wrote = self._find(reflection.workspace_id, id=finding["id"]), finding["lesson"]
        has_words = wrote.get("problem") and wrote.get("right_action")
        if not (keeper and has_words) or _wording(keeper) == _wording(wrote):
            return finding
        its_own = ("written", reflection.run_id)
        hints = [x for x in keeper["triggers"] if (x["kind"], x["run_id"]) != its_own]
        self._save(keeper, keeper | {"evidence": max(keeper["evidence"] - 1, 1), "triggers": hints})
        fingerprint = digest(_wording(wrote), keeper["scene"], reflection.domain, None)
        if twin := self._find(reflection.workspace_id, fingerprint=fingerprint):
            return finding | {"id": twin["id"], "checked": True}
        lesson = self._lesson_of(reflection, keeper) | {name: wrote.get(name) for name in WORDING}
        lesson |= {"id": reflection.id[:14] + fingerprint[:18], "fingerprint": fingerprint}
        self._save(None, lesson)
        return finding | {"result": "created", "id": lesson["id"]}

    def _lesson_of(self, reflection: Any, keeper: dict[str, Any]) -> dict[str, Any]:
        """A new one's row, but for its words."""
        runs, workspaces = _table("runs"), sa.select(self.workspaces)
        [run] = _rows(sa.select(runs).filter_by(id=reflection.run_id))
        [workspace] = _rows(workspaces.filter_by(id=reflection.workspace_id))
        confidence = workspace.rules.get("default_confidence", 0.6)
        return {
            **{x.name: None if x.nullable else keeper[x.name] for x in self.lessons.columns},
            **dict.fromkeys(("hit_count", "succeeded", "failed", "said_by", "experiment"), 0),
            **dict.fromkeys(("pinned", "reviewed", "needs_comparing"), False),
            **dict.fromkeys(("has_tallies", "uneven_reported"), False),
            **{name: getattr(reflection, name) for name in ("domain", "app", "app_id", "run_id")},
            **_waiting_beside(keeper),
            "kind": "lesson",
            "run_label": run.name if run.name and not run.is_namesake else run.id,
            "reflection_id": reflection.id,
            "confidence": confidence,
            "anchor_confidence": confidence,
            "anchored_at": self.now,
            "created_at": reflection.created_at,
            "evidence": 1,
            "verdict": "undecided",
            "needs_hints": True,
            "triggers": [],
            "links": [],
            "tallies": {},
            "companions": {},
        }


def _give_exposures_a_rate() -> None:
    """A total goes to its experiment's only rate. Of several, each gets its reported outcomes."""
    exposures, lessons, enrolments = map(_table, ("exposures", "experiences", "enrolments"))
    for old in _rows(sa.select(exposures).filter_by(rate="")):
        key = {"experience_id": old.experience_id, "experiment": old.experiment}
        current = sa.select(lessons.c.tallies).filter_by(
            id=old.experience_id, experiment=old.experiment
        )
        tallies = op.get_bind().scalar(current) or {}
        totals: dict[str, list[int]] = defaultdict(lambda: [0, 0])
        for row in _rows(sa.select(exposures).filter_by(**key).where(exposures.c.rate != "")):
            totals[row.rate] = [row.shown, row.withheld]
        enrolled = sa.select(enrolments.c.rate).filter_by(
            subject=old.experience_id, experiment=old.experiment
        )
        rates = {*tallies, *totals, *(row.rate for row in _rows(enrolled.distinct()))}
        if len(rates) == 1:
            total = totals[rates.pop()]
            total[:] = total[0] + old.shown, total[1] + old.withheld
        else:
            for rate, (shown, _, withheld, _) in tallies.items():
                totals[rate] = [max(totals[rate][0], shown), max(totals[rate][1], withheld)]
        op.get_bind().execute(exposures.delete().filter_by(**key))
        rows = [key | {"rate": rate, "shown": n[0], "withheld": n[1]} for rate, n in totals.items()]
        op.bulk_insert(exposures, rows)


def _index_words() -> None:
    """Format 0008 left that to a job."""
    names = ("jobs", "conversations", "messages", "conversation_words")
    jobs, conversations, messages, stored = map(_table, names)
    waiting = sa.select(jobs.c.workspace_id).filter_by(kind="index_words")
    missing = sa.select(conversations.c.id).where(
        conversations.c.workspace_id.in_(waiting),
        ~sa.exists().where(stored.c.conversation_id == conversations.c.id),
    )
    for (id,) in _in_pages(missing, conversations.c.id):
        said = sa.select(messages).filter_by(conversation_id=id).order_by(messages.c.position)
        words = list(dict.fromkeys(words_in(_rows(said))))
        mark = [SPLIT] if len(words) > WORDS_A_ROW else []
        rows = [
            {"conversation_id": id, "words": " ".join(words[at : at + WORDS_A_ROW] + mark)}
            for at in range(0, len(words) or 1, WORDS_A_ROW)
        ]
        op.get_bind().execute(stored.insert(), rows)
    op.execute(jobs.delete().filter_by(kind="index_words"))
