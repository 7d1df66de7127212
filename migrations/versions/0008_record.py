"""Conversations, runs, calls and messages get keys of their own, and are tied by them.

Until now a run was whatever shared a `run_id`, and a trace was a field of a reflection. The old
tables are set aside, read a few conversations at a time, and dropped.
"""

import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import takewhile

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

JSON = sa.JSON(none_as_null=True)
REPLACED = ("runs", "retrievals", "reflections", "remembered_turns", "run_aliases", "run_links")
RUNS_AT_ONCE = 500
UNDER_WAY = "The run is still under way."
TYPES = {
    "text": sa.Text,
    "int": sa.Integer,
    "bool": sa.Boolean,
    "time": sa.DateTime,
    "float": sa.Double,
    "json": lambda: JSON,
}
PARENTS = {
    "conversation_id": "conversations",
    "run_id": "runs",
    "call_id": "calls",
    "retrieval_id": "retrievals",
}
# Parents first. By table: its key, its columns (? if one may be null), and its indexes.
TABLES = {
    "conversations": (
        "id",
        "id:text workspace_id:int name:text? app:text end_user:text? domain:text? outcome:text "
        "message_count:int created_at:time updated_at:time",
        "workspace_id,id workspace_id,name workspace_id,end_user",
    ),
    "runs": (
        "id",
        "id:text workspace_id:int conversation_id:text name:text? is_namesake:bool app:text "
        "domain:text? message_id:text? question:text? by_gateway:bool has_trace:bool has_text:bool "
        "counted_jointly:bool outcome:text disliked:bool asked_again:bool created_at:time "
        "updated_at:time",
        "conversation_id,created_at workspace_id,name workspace_id,created_at "
        "workspace_id,message_id",
    ),
    "prompts": ("id", "id:text workspace_id:int content:json", "workspace_id"),
    "calls": (
        "id",
        "id:text workspace_id:int run_id:text way_in:text app:text app_id:text? domain:text? "
        "key:text? outcome:text model:text? prompt_id:text? tools_id:text? layout:json? length:int "
        "start:int is_open:bool skipped:text? created_at:time",
        "workspace_id,id run_id key prompt_id tools_id",
    ),
    "messages": (
        "conversation_id,position",
        "conversation_id:text position:int run_id:text digest:text role:text text:text? tool:text? "
        "arguments:text? error:bool is_turn:bool is_history:bool",
        "run_id",
    ),
    "reflections": (
        "id",
        "id:text workspace_id:int run_id:text call_id:text app:text app_id:text? domain:text? "
        "outcome:text context:json feedback:text? borrowed_from:json has_history:bool "
        "complaint:text? first_answer:json? diagnosis:json? status:text reason:text "
        "unreadable_replies:int timeouts:int findings:json is_repeat:bool created_at:time "
        "finished_at:time?",
        "run_id call_id workspace_id,status,id workspace_id,created_at workspace_id,complaint",
    ),
    "retrievals": (
        "id",
        "id:text workspace_id:int run_id:text app:text query:text domain:text? chosen:json "
        "overall:json? relevant:int served:int by_knowledge_api:bool milliseconds:float "
        "to_judge:json? created_at:time",
        "run_id workspace_id,created_at",
    ),
    "servings": (
        "run_id,experience_id",
        "run_id:text experience_id:text step:json?",
        "experience_id,run_id",
    ),
    "enrolments": (
        "retrieval_id,subject",
        "retrieval_id:text subject:text experiment:int rate:text withheld:bool outcome:text",
        "subject,experiment,rate,withheld,outcome",
    ),
    "verdicts": (
        "id",
        "id:text run_id:text source:text app:text given:json? created_at:time",
        "run_id",
    ),
    "run_aliases": ("run_id,name", "run_id:text name:text workspace_id:int", "workspace_id,name"),
    "run_links": (
        "run_id,key",
        "run_id:text key:text workspace_id:int previous:text is_followed:bool created_at:time",
        "key",
    ),
    "tombstones": ("key,end_user", "key:text end_user:text workspace_id:int erased_at:time", ""),
}


def _foreign_key(table: str, column: str) -> list[sa.ForeignKeyConstraint]:
    name = f"fk_{table}_{column}"
    if parent := PARENTS.get(column):
        return [sa.ForeignKeyConstraint([column], [f"{parent}.id"], name=name, ondelete="CASCADE")]
    others = {"workspace_id": "workspaces", "prompt_id": "prompts", "tools_id": "prompts"}
    parent = others.get(column)
    return [sa.ForeignKeyConstraint([column], [f"{parent}.id"], name=name)] if parent else []


def _create(name: str, key: str, columns: str, indexes: str) -> sa.Table:
    kinds = dict(column.split(":") for column in columns.split())
    table = op.create_table(
        name,
        *(
            sa.Column(column, TYPES[kind.rstrip("?")](), nullable=kind.endswith("?"))
            for column, kind in kinds.items()
        ),
        *(constraint for column in kinds for constraint in _foreign_key(name, column)),
        sa.PrimaryKeyConstraint(*key.split(","), name=f"pk_{name}"),
        sqlite_with_rowid=name not in ("servings", "run_aliases", "run_links"),
    )
    for index in indexes.split():
        op.create_index(f"ix_{name}_{index.replace(',', '_')}", name, index.split(","))
    return table


def _create_full_text_index() -> None:
    op.create_table(
        "conversation_words",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        sa.Column("conversation_id", sa.Text(), nullable=False),
        sa.Column("words", sa.Text(), nullable=False),
        *_foreign_key("conversation_words", "conversation_id"),
        sa.PrimaryKeyConstraint("id", name="pk_conversation_words"),
    )
    op.create_index(
        "ix_conversation_words_conversation_id", "conversation_words", ["conversation_id"]
    )
    index = "conversation_words_index"
    if op.get_bind().dialect.name != "sqlite":
        vector = "array_to_tsvector(string_to_array(words, ' '))"
        op.execute(f"CREATE INDEX {index} ON conversation_words USING gin ({vector})")
        return
    op.execute(
        f"CREATE VIRTUAL TABLE {index} USING fts5"
        "(words, content=conversation_words, content_rowid=id, detail=none, columnsize=0)"
    )
    add = f"INSERT INTO {index}(rowid, words) VALUES (new.id, new.words);"
    remove = f"INSERT INTO {index}({index}, rowid, words) VALUES ('delete', old.id, old.words);"
    for event, body in (("insert", add), ("delete", remove), ("update", remove + add)):
        op.execute(
            f"CREATE TRIGGER {index}_{event} AFTER {event} ON conversation_words BEGIN {body} END"
        )


def _reflected(name: str) -> sa.Table:
    table = sa.Table(name, sa.MetaData(), autoload_with=op.get_bind(), resolve_fks=False)
    for column in table.columns:
        column.type = JSON if isinstance(column.type, sa.JSON) else column.type
    return table


def _set_aside(name: str) -> sa.TableClause:
    """A copy, since a renamed table would keep the names of its indexes."""
    columns = [sa.column(column.name, column.type) for column in _reflected(name).columns]
    op.execute(f"CREATE TABLE old_{name} AS SELECT * FROM {name}")
    op.drop_table(name)
    op.create_index(f"ix_old_{name}", f"old_{name}", ["workspace_id", "run_id"])
    return sa.table(f"old_{name}", *columns)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


def _id_at(time: datetime, *parts: object) -> str:
    return f"{round(time.replace(tzinfo=UTC).timestamp() * 1e6):014x}{_digest(*parts)[:18]}"


@dataclass
class OldRun:
    """What the old tables say of one `run_id`."""

    name: str
    app: str
    created_at: datetime
    id: str = ""
    conversation: str | None = None
    end_user: str | None = None
    # A reflection that came without a run id has lent it its own.
    is_nameless: bool = False


@dataclass
class Transcript:
    """One conversation's messages, each once."""

    conversation_id: str
    messages: list[dict] = field(default_factory=list)
    by_digest: dict[str, list[dict]] = field(default_factory=lambda: defaultdict(list))

    def same_as(self, step: dict) -> list[dict]:
        return self.by_digest[self._digest(step)]

    @staticmethod
    def _digest(step: dict) -> str:
        said = step["role"], step["text"].strip(), step.get("tool"), step.get("arguments")
        return _digest(*said, step.get("error", False))[:16]

    def add(self, step: dict, run_id: str, *, is_history: bool = False) -> dict:
        message = {name: step.get(name) for name in ("role", "text", "tool", "arguments")} | {
            "conversation_id": self.conversation_id,
            "position": len(self.messages) + 1,
            "run_id": run_id,
            "digest": self._digest(step),
            "error": step.get("error", False),
            "is_turn": False,
            "is_history": is_history,
        }
        self.messages.append(message)
        self.same_as(step).append(message)
        return message

    def lay_out(self, steps: list[dict], run_id: str) -> list[list[int]]:
        turns: list[list[dict]] = []
        for step in steps:
            if not turns or (step["role"] == "user" and turns[-1][-1]["role"] != "user"):
                turns.append([])
            turns[-1].append(step)
        layout, used = [], set()
        for turn in turns:
            is_own, matches = turn is turns[-1], []
            for step in turn:
                free = (x for x in self.same_as(step) if x["position"] not in used)
                match = next((x for x in free if not is_own or x["run_id"] == run_id), None)
                matches.append(match)
                used.add(match and match["position"])
            unknown = {"run_id": run_id, "is_history": not is_own}
            owner = unknown if is_own else next(filter(None, reversed(matches)), unknown)
            for step, match in zip(turn, matches, strict=True):
                message = match or self.add(step, owner["run_id"], is_history=owner["is_history"])
                used.add(message["position"])
                first, number, count = layout[-1] if layout else (0, 0, 0)
                if count and (message["position"], step["number"]) == (
                    first + count,
                    number + count,
                ):
                    layout[-1][2] += 1
                else:
                    layout.append([message["position"], step["number"], 1])
        return layout

    def mark_turn(self, turn: dict, run_id: str) -> None:
        for role, text in (("user", turn["question"]), ("assistant", turn["answer"])):
            if text:
                step = {"role": role, "text": text}
                own = [x for x in self.same_as(step) if x["run_id"] == run_id and not x["is_turn"]]
                (own[-1] if own else self.add(step, run_id))["is_turn"] = True


class Totals:
    """The experiments' counts. What a kept conversation added is taken out, to be derived from now on."""

    def __init__(self, workspace_id: int) -> None:
        self.overall = f"workspace {workspace_id}"
        self._exposures = _reflected("exposures")
        self._lessons, self._workspaces = _reflected("experiences"), _reflected("workspaces")
        self._workspace_id, connection = workspace_id, op.get_bind()
        lessons, workspaces = self._lessons.c, self._workspaces.c
        ours = sa.select(lessons.id).where(lessons.workspace_id == workspace_id)
        measured = ours.where(lessons.id.in_(sa.select(self._exposures.c.experience_id)))
        found = connection.execute(measured.add_columns(lessons.experiment, lessons.tallies))
        self._tallies = {(id, experiment): tallies for id, experiment, tallies in found}
        overall = connection.scalar(
            sa.select(workspaces.tallies).where(workspaces.id == workspace_id)
        )
        self._tallies[self.overall, 0] = overall
        subject = self._exposures.c.experience_id
        rows = connection.execute(
            self._exposures.select().where(subject.in_(ours) | (subject == self.overall))
        )
        self._entered = {
            (x.experience_id, x.experiment, x.rate): [x.shown, x.withheld] for x in rows
        }

    def take(self, subject: str, side: dict, outcome: str) -> dict | None:
        """The enrolment, or None if the totals did not count it."""
        experiment, rate, withheld = (
            (subject, side["experiment"]),
            str(side["rate"]),
            side["withheld"],
        )
        # Earlier formats did not keep the rate.
        rows = (self._entered.get((*experiment, key)) for key in (rate, ""))
        entered = next((row for row in rows if row and row[withheld]), None)
        if experiment not in self._tallies or entered is None:
            return None
        entered[withheld] -= 1
        tally, at = (self._tallies[experiment] or {}).get(rate), 2 * withheld
        if outcome in ("success", "failure") and tally and tally[at]:
            tally[at] -= 1
            tally[at + 1] -= outcome == "success"
        else:
            outcome = "unknown"
        return side | {"subject": subject, "rate": rate, "outcome": outcome}

    def save(self) -> None:
        for (subject, experiment, rate), (shown, withheld) in self._entered.items():
            key = {"experience_id": subject, "experiment": experiment, "rate": rate}
            op.execute(
                self._exposures.update().filter_by(**key).values(shown=shown, withheld=withheld)
            )
        op.execute(self._exposures.delete().filter_by(shown=0, withheld=0))
        for (subject, _), tallies in self._tallies.items():
            is_overall = subject == self.overall
            table, id = (
                (self._workspaces, self._workspace_id) if is_overall else (self._lessons, subject)
            )
            op.get_bind().execute(table.update().filter_by(id=id).values(tallies=tallies))


class Mover:
    """Moves one workspace's rows from the old tables into the new."""

    def __init__(self, workspace_id: int, old: dict, new: dict) -> None:
        self.workspace_id, self.old, self.new = workspace_id, old, new
        self.connection, self.totals = op.get_bind(), Totals(workspace_id)
        self.rows: dict[str, list[dict]] = defaultdict(list)
        self.prompts: set[str] = set()
        self.enrolled: set[tuple] = set()
        self.runs = self._find_runs()
        apps = _reflected("apps")
        limited = sa.select(apps.c.name, apps.c.domains).filter_by(workspace_id=workspace_id)
        self.first_domains = {
            name: (x or [None])[0] for name, x in self.connection.execute(limited)
        }

    def _select(self, name: str, *columns: str) -> sa.Select:
        table = self.old[name]
        query = sa.select(*(table.c[x] for x in columns) if columns else table.c)
        return query.where(table.c.workspace_id == self.workspace_id).order_by(table.c.created_at)

    def _find_runs(self) -> dict[str, OldRun]:
        runs: dict[str, OldRun] = {}
        for table, more in (
            ("runs", ["conversation_id", "end_user"]),
            ("retrievals", ["conversation_id"]),
            ("remembered_turns", ["conversation_id"]),
            ("reflections", ["id"]),
        ):
            query = self._select(table, "run_id", "app", "created_at", *more)
            for row in self.connection.execute(query).mappings():
                name = row["run_id"]
                run = runs.setdefault(name, OldRun(name, row["app"], row["created_at"]))
                run.end_user = run.end_user or row.get("end_user")
                run.is_nameless = row.get("id") == name
                if row.get("conversation_id") and not run.conversation:
                    run.conversation, run.app = row["conversation_id"], row["app"]
        for run in runs.values():
            run.id = (
                run.name if run.is_nameless else _id_at(run.created_at, self.workspace_id, run.name)
            )
        return runs

    def _conversations(self) -> list[list[OldRun]]:
        """Runs that named nobody go with their conversation's user, if it has only one."""
        users, found = defaultdict(set), defaultdict(list)
        for run in self.runs.values():
            users[run.app, run.conversation] |= {run.end_user} - {None}
        for run in sorted(self.runs.values(), key=lambda run: run.created_at):
            if run.conversation and len(theirs := users[run.app, run.conversation]) == 1:
                [run.end_user] = theirs
            found[(run.app, run.conversation, run.end_user) if run.conversation else run.id].append(
                run
            )
        return list(found.values())

    def move(self) -> None:
        batch, size = [], 0
        for conversation in self._conversations():
            batch.append(conversation)
            size += len(conversation)
            if size >= RUNS_AT_ONCE:
                self._move_batch(batch)
                batch, size = [], 0
        self._move_batch(batch)
        self.totals.save()
        self._repoint()

    def _move_batch(self, conversations: list[list[OldRun]]) -> None:
        names = [run.name for runs in conversations for run in runs]
        old: dict[tuple[str, str], list[dict]] = defaultdict(list)
        for table in REPLACED:
            for start in range(0, len(names), RUNS_AT_ONCE):
                theirs = self.old[table].c.run_id.in_(names[start : start + RUNS_AT_ONCE])
                for row in self.connection.execute(self._select(table).where(theirs)).mappings():
                    old[table, row["run_id"]].append(dict(row))
        for runs in conversations:
            self._conversation(runs, old)
        for name, table in self.new.items():
            if rows := self.rows.pop(name, None):
                self.connection.execute(
                    table.insert(), [{x.name: row.get(x.name) for x in table.c} for row in rows]
                )

    def _add(self, table: str, row: dict) -> dict:
        self.rows[table].append(row := row | {"workspace_id": self.workspace_id})
        return row

    def _conversation(self, runs: list[OldRun], old: dict) -> None:
        first = runs[0]
        transcript = Transcript(_id_at(first.created_at, "conversation", first.id))
        moved = [self._run(run, transcript, old) for run in runs]
        self.rows["messages"] += transcript.messages
        outcomes = {row["shown_outcome"] for row in moved}
        self._add(
            "conversations",
            {
                "id": transcript.conversation_id,
                "name": first.conversation,
                "app": first.app,
                "end_user": first.end_user,
                "domain": next(filter(None, (row["domain"] for row in moved)), None),
                "outcome": next((x for x in ("failure", "success") if x in outcomes), "unknown"),
                "message_count": len(transcript.messages),
                "created_at": first.created_at,
                "updated_at": runs[-1].created_at,
            },
        )

    def _run(self, run: OldRun, transcript: Transcript, old: dict) -> dict:
        reflections, retrievals = old["reflections", run.name], old["retrievals", run.name]
        flags = ("by_gateway", "counted_jointly", "disliked", "asked_again")
        unjudged = dict.fromkeys(flags, False) | {
            "outcome": "unknown",
            "verdicts": {},
            "applied": {},
        }
        [row] = old["runs", run.name] or [unjudged]
        for reflection in reflections:
            self._call(run, reflection, transcript)
        for turn in old["remembered_turns", run.name]:
            transcript.mark_turn(turn, run.id)
        self._retrievals(run, retrievals, row["applied"])
        for source, given in row["verdicts"].items():
            verdict = {
                "source": source,
                "given": given,
                "app": run.app,
                "created_at": run.created_at,
            }
            self._add(
                "verdicts",
                verdict | {"id": _id_at(run.created_at, run.id, source), "run_id": run.id},
            )
        for alias in old["run_aliases", run.name]:
            # A digest of Dify's name for the conversation or the user had the run's id behind it.
            self._add(
                "run_aliases",
                {"run_id": run.id, "name": alias["alias"].removesuffix(f" {run.name}")},
            )
        for link in old["run_links", run.name]:
            self._add("run_links", link | {"run_id": run.id})
        children = [*reflections, *retrievals]
        domain = next(
            filter(None, (x["domain"] for x in children)), self.first_domains.get(run.app)
        )
        outcomes = [
            row["outcome"],
            *(x["outcome"] for x in reversed(reflections) if x["is_report"]),
        ]
        steps = (step for x in reflections for step in (x["trace"] or {}).get("steps", ()))
        asked = [
            *(x["query"] for x in retrievals),
            *(x["text"] for x in steps if x["role"] == "user"),
        ]
        return self._add(
            "runs",
            row
            | {
                "id": run.id,
                "conversation_id": transcript.conversation_id,
                "name": None if run.is_nameless else run.name,
                "is_namesake": False,
                "app": row.get("app", run.app),
                "domain": domain,
                "question": row.get("question")
                or (" ".join(asked[-1].split())[:300] if asked else None),
                "has_trace": bool(reflections) or row.get("has_trace", False),
                "has_text": True,
                "created_at": run.created_at,
                "updated_at": max([run.created_at, *(x["created_at"] for x in children)]),
                "shown_outcome": next(
                    (x for x in outcomes if x in ("success", "failure")), "unknown"
                ),
            },
        )

    def _shared(self, content: list) -> str | None:
        id = _digest(self.workspace_id, content) if content else None
        if id and id not in self.prompts:
            self.prompts.add(id)
            self._add("prompts", {"id": id, "content": content})
        return id

    def _call(self, run: OldRun, reflection: dict, transcript: Transcript) -> None:
        """Each reflection had a trace of its own, which becomes a call with its id."""
        trace, key = reflection["trace"] or {}, reflection["request_key"]
        steps, feedback = list(trace.get("steps", ())), None
        is_report = reflection["is_report"] = key != _digest("disliked", run.name)
        if steps and not is_report:
            feedback = steps.pop()["text"]
        prompt = list(takewhile(lambda step: step["role"] == "system", steps))
        is_skipped = reflection["status"] == "skipped"
        way_in = "gateway" if key == _digest("gateway", run.name) else "reflect"
        call = {
            "run_id": run.id,
            "way_in": "refine" if reflection["outcome"] == "corrected" else way_in,
            "key": key,
            "outcome": reflection["outcome"] if is_report else "unknown",
            "model": trace.get("model"),
            "prompt_id": self._shared(prompt),
            "tools_id": self._shared(trace.get("offered", [])),
            "layout": transcript.lay_out(steps[len(prompt) :], run.id) if trace else None,
            "length": trace.get("length", 0),
            "start": trace.get("start", 0),
            "is_open": is_skipped and reflection["reason"] == UNDER_WAY,
            "skipped": reflection["reason"] if is_skipped else None,
        }
        self._add("calls", reflection | call)
        if not is_skipped:
            borrowed = [
                self.runs[x].id for x in reflection["borrowed_from"] or () if x in self.runs
            ]
            own = {"call_id": reflection["id"], "context": [], "borrowed_from": borrowed}
            self._add("reflections", reflection | own | {"run_id": run.id, "feedback": feedback})

    def _retrievals(self, run: OldRun, retrievals: list[dict], applied: dict) -> None:
        served = set()
        for row in retrievals:
            for choice in row["chosen"]:
                choice["side"] = choice.pop("trial", None)
            self._add("retrievals", row | {"run_id": run.id})
            served |= {x["id"] for x in row["chosen"] if x["decision"] == "served"}
            unit = (row["app"], row["conversation_id"]) if row["conversation_id"] else run.name
            sides = {x["id"]: x["side"] for x in row["chosen"]} | {
                self.totals.overall: row["overall"]
            }
            for subject, side in sides.items():
                if side and (unit, subject) not in self.enrolled:
                    self.enrolled.add((unit, subject))
                    counted = applied.get("tallied", {}).get(subject) or applied.get(
                        subject, {}
                    ).get("tallied")
                    if enrolment := self.totals.take(subject, side, counted or "unknown"):
                        self._add("enrolments", enrolment | {"retrieval_id": row["id"]})
        for id in served:
            self._add("servings", {"run_id": run.id, "experience_id": id, "step": applied.get(id)})

    def _repoint(self) -> None:
        """Spans, ratings and jobs named their runs as the caller did."""
        spans, ratings, jobs = map(_reflected, ("spans", "dify_ratings", "jobs"))
        connections = _reflected("dify_connections")
        ours = sa.select(connections.c.id).filter_by(workspace_id=self.workspace_id)
        runs, calls = self.new["runs"].c, self.new["calls"].c

        def id_of(name: sa.Column) -> sa.ScalarSelect:
            return (
                sa.select(runs.id)
                .where(runs.workspace_id == self.workspace_id, runs.name == name)
                .scalar_subquery()
            )

        op.execute(
            spans.update()
            .filter_by(workspace_id=self.workspace_id)
            .values(run_id=id_of(spans.c.run_id))
        )
        op.execute(
            ratings.update()
            .where(ratings.c.connection_id.in_(ours))
            .values(run_id=id_of(ratings.c.run_id))
        )
        run_of_call = sa.select(calls.run_id).where(calls.id == jobs.c.subject).scalar_subquery()
        for kind, subject in (("reconsider", id_of(jobs.c.subject)), ("close_run", run_of_call)):
            theirs = jobs.update().filter_by(workspace_id=self.workspace_id, kind=kind)
            op.execute(theirs.values(subject=sa.func.coalesce(subject, jobs.c.subject)))
        if self.runs:
            # The service splits the words, since how it does so may change.
            time = datetime.now(UTC).replace(tzinfo=None)
            job = {
                "kind": "index_words",
                "subject": "",
                "run_at": time,
                "postponed": 0,
                "crashes": 0,
            }
            ids = {"id": _id_at(time, self.workspace_id), "workspace_id": self.workspace_id}
            op.execute(jobs.insert().values(job | ids))


def upgrade() -> None:
    old = {name: _set_aside(name) for name in REPLACED}
    op.execute("UPDATE old_reflections SET run_id = id WHERE run_id IS NULL")
    new = {name: _create(name, *parts) for name, parts in TABLES.items()}
    _create_full_text_index()
    for id in op.get_bind().scalars(sa.text("SELECT id FROM workspaces")).all():
        Mover(id, old, new).move()
    for name in REPLACED:
        op.drop_table(f"old_{name}")
    for table, on_delete in (("spans", "CASCADE"), ("dify_ratings", "SET NULL")):
        with op.batch_alter_table(table) as altered:
            altered.create_foreign_key(
                f"fk_{table}_run_id", "runs", ["run_id"], ["id"], ondelete=on_delete
            )
            altered.create_index(f"ix_{table}_run_id", ["run_id"])
