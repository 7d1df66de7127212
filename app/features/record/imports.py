"""An import of past conversations: what it is asked and what it reports, and taking it back."""

import time
from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa
from pydantic import BaseModel, Field, TypeAdapter, field_validator

from app.core.knowledge.schemas import Domain
from app.core.record import addresses, full_text, record, sources
from app.core.record.models import Import, Run, RunAlias
from app.core.workspaces.actor import Actor
from app.features.learning.past import PastLearning
from app.features.record import expiry
from app.features.record.cells import DateOrder, Speaker
from app.features.record.erasure import PAUSE_SECONDS
from app.features.record.unlearning import Unlearning
from app.features.transfer.report import (
    FileOptions,
    FilePreview,
    FileReport,
    NameMap,
    is_empty,
    names_in,
)
from app.kit.database.engine import Database
from app.kit.errors import NotFound
from app.kit.inputs import Name, Outcome
from app.kit.paging import Page, PageRequest, newest_first
from app.search.writer import IndexWriter

RUNS_AT_ONCE = 50
_SPEAKERS = TypeAdapter(dict[str, Speaker])


class ImportOptions(FileOptions):
    app: Name | None = Field(
        None, description="Its key's name. Without one, what they teach is for all apps."
    )
    domain: Domain | None = None
    trusted: bool = Field(
        False, description="Only staff used that app, so their corrections go live."
    )
    timezone: Name = Field("UTC", description="Of times that name none, such as Asia/Shanghai.")
    date_order: DateOrder | None = Field(None, description="For dates such as 3/4/2026.")
    roles: NameMap | None = Field(
        None,
        description="JSON that says who a name is: user, assistant, human_agent, system, tool or skip.",
    )

    @field_validator("roles")
    @classmethod
    def _known(cls, roles: str | None) -> str | None:
        _SPEAKERS.validate_python(names_in(roles))
        return roles

    @property
    def speakers(self) -> dict[str, Speaker]:
        return _SPEAKERS.validate_python(names_in(self.roles))


class ShownMessage(BaseModel):
    role: str
    content: str = Field(description="Redacted and shortened. For a tool, its name.")
    rating: Outcome | None = Field(None, exclude_if=is_empty)


class ShownConversation(BaseModel):
    line: int
    user: str | None
    time: datetime | None
    messages: list[ShownMessage] = Field(description="The first.")
    message_count: int


class LogPreview(FilePreview):
    timezone: str = "UTC"
    date_order: DateOrder | None = None
    has_year_last: bool = Field(False, description="Whether `date_order` bears on any date.")
    roles: dict[str, Speaker | None] = Field({}, description="Who each name in the file is.")
    ratings: int = 0
    conversations: list[ShownConversation] = Field([], description="The first.")


class ConversationReport(FileReport):
    """`imported` and `duplicates` count conversations, and `failed` counts rows."""

    turns: int = Field(0, description="Those that were new.")
    ratings: int = Field(0, exclude_if=is_empty, description="Those that were new.")
    moved: int = Field(
        0, exclude_if=is_empty, description="Duplicates that took its app, domain or trust."
    )
    app: str | None = Field(None, exclude_if=is_empty, description="As its key spells it.")
    is_new_app: bool = Field(False, exclude_if=is_empty, description="No key has that name yet.")
    import_id: str | None = Field(
        None, exclude_if=is_empty, description="For DELETE /conversations/imports/{id}."
    )
    preview: LogPreview | None = Field(None, exclude_if=is_empty)
    learning: PastLearning | None = Field(
        None, description="What learning from all imports would cost."
    )


class ImportOut(BaseModel, from_attributes=True):
    id: str
    app: str | None
    format: str
    conversations: int
    created_at: datetime


class TakenBack(BaseModel):
    turns: int = 0
    experiences: int = 0


def listed(db: Database, actor: Actor, page: PageRequest) -> Page[ImportOut]:
    ours = sa.select(Import).filter_by(workspace_id=actor.workspace_id)
    with db.read() as session:
        found, cursor = newest_first(session, ours, Import.id, page)
        return Page(items=list(map(ImportOut.model_validate, found)), next_cursor=cursor)


def take_back(db: Database, writer: IndexWriter | None, actor: Actor, id: str) -> TakenBack:
    """Unlike an erasure, it leaves no tombstone. If it is cut off, the same request ends it."""
    workspace_id, done, touched = actor.workspace_id, TakenBack(), set[str]()
    ours = {"workspace_id": workspace_id}
    theirs = sa.select(RunAlias.run_id).filter_by(name=addresses.alias_for("import", id), **ours)
    with db.read() as session:
        if not session.scalar(sa.select(Import.id).filter_by(id=id, **ours)):
            raise NotFound("There is no such import.", "It may have been taken back already.")
        # The newest first, so that no turn is left without those before it.
        ids = session.scalars(theirs.order_by(RunAlias.run_id.desc())).all()
        in_lists = expiry.cited_in_lists(session, workspace_id)
    for start in range(0, len(ids) + 1, RUNS_AT_ONCE):
        with db.write(workspace_id) as session:
            marks = Unlearning(session, actor)
            done.turns += _remove(marks, ids[start : start + RUNS_AT_ONCE], in_lists)
            if start + RUNS_AT_ONCE > len(ids):
                for expired in sources.named(session, workspace_id, "import", id):
                    marks.of_run(expired)
                record.drop_unused_prompts(session, workspace_id)
                full_text.forget_deleted(session)
                session.execute(sa.delete(Import).filter_by(id=id, **ours))
        done.experiences += marks.lessons
        touched |= marks.touched
        time.sleep(PAUSE_SECONDS)
    if writer:
        writer.wait_for(workspace_id, list(touched))
    db.forget_deleted()
    return done


def _remove(marks: Unlearning, ids: Sequence[str], in_lists: set[str]) -> int:
    session = marks.session
    runs = session.scalars(sa.select(Run).where(Run.id.in_(ids))).all()
    # Most have taught nothing, and unlearning a run searches all knowledge.
    cited = expiry.cited_among(session, marks.actor.workspace_id, ids, in_lists)
    for run in runs:
        if run.id in cited:
            marks.of_run(run.id)
        if run.is_read:
            marks.of_other_turns(run)
    record.delete_runs(session, runs)
    return len(runs)
