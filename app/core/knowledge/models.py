from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal, NotRequired, TypedDict

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column, relationship, validates

from app.core.knowledge import kinds
from app.core.knowledge.kinds import Body, BodyColumn
from app.kit.database.columns import JSON, Base, Created, Id, MessageText, WorkspaceId

# "written" by reflection or a reviewer, "learned" from feedback, or a "counter"-example.
TriggerKind = Literal["written", "learned", "counter"]
# "distinct" records a reviewer's word that two lessons have nothing to do with each other.
LinkKind = Literal["goes_with", "supersedes", "superseded_by", "conflicts", "distinct"]
_PERSONAL = sa.text("for_user IS NOT NULL")
# A query must word it just so, or SQLite does not use its index.
IS_WATCHED = sa.text('(enforced OR "check" IS NOT NULL)')


class StoredTrigger(TypedDict):
    id: str
    text: str
    kind: TriggerKind
    run_id: str | None
    # Set when a model wrote it. Such a hint gives way to a person's.
    generated: NotRequired[bool]


class StoredLink(TypedDict):
    id: str
    kind: LinkKind
    # No reviewer has made or confirmed it.
    learned: bool
    # A digest of both wordings at the time. Once either is edited, the two are compared again.
    judged: NotRequired[str]


class StoredStep(TypedDict):
    """The keys of the prompt that an example was taught on, and of the app's other steps."""

    own: list[int]
    others: list[int]


class StoredCheck(TypedDict):
    tool: str
    pattern: str


class ReviewReason(TypedDict):
    code: str
    other_id: str | None
    # The words of the app's own instructions or documents that it contradicts.
    passage: NotRequired[str]


class RetrievedCount(Base):
    """How often a lesson was served. In its own table, so that retrieval never locks a lesson."""

    __tablename__ = "retrieved_counts"

    item_id: Mapped[str] = mapped_column("experience_id", primary_key=True)
    count: Mapped[int]


class Item(Base):
    """A fact, an example or a lesson as it is now. The API, and so the table, calls it an experience."""

    __tablename__ = "experiences"
    __table_args__ = (
        sa.Index(None, "workspace_id", "kind", "status", "id"),
        sa.Index(None, "workspace_id", "revision"),
        sa.Index(None, "workspace_id", "fingerprint"),
        sa.Index(None, "workspace_id", "run_id"),
        sa.Index(None, "workspace_id", "domain"),
        sa.Index(None, "workspace_id", "proposed_scene"),
        sa.Index(None, "workspace_id", "has_tallies"),
        sa.Index(None, "workspace_id", "in_review", "id"),
        sa.Index(None, "workspace_id", "id"),
        sa.Index(None, "workspace_id", "expires_at"),
        sa.Index(None, "workspace_id", "needs_hints"),
        sa.Index(None, "workspace_id", "needs_comparing", "stated_in"),
        sa.Index(None, "workspace_id", "question_key"),
        sa.Index(None, "workspace_id", "pinned"),
        sa.Index(None, "workspace_id", "replaces_fact"),
        sa.Index(
            "ix_experiences_personal",
            "workspace_id",
            "for_user",
            sqlite_where=_PERSONAL,
            postgresql_where=_PERSONAL,
        ),
        sa.Index(
            "ix_experiences_watched",
            "workspace_id",
            "id",
            sqlite_where=IS_WATCHED,
            postgresql_where=IS_WATCHED,
        ),
    )

    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId]
    body: Mapped[Body] = mapped_column(BodyColumn)
    # The body's, for the table's indexes.
    kind: Mapped[str]
    # Besides the public ones there is "deleted": hidden, but its history can restore it.
    status: Mapped[str]

    scene: Mapped[str]
    proposed_scene: Mapped[str | None]
    domain: Mapped[str | None]
    source_query: Mapped[str | None]
    triggers: Mapped[list[StoredTrigger]] = mapped_column(JSON, default=list)
    # The hints job has yet to write example questions for it.
    needs_hints: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    # None stands for the tools that the lesson's text names.
    guards: Mapped[list[str] | None] = mapped_column(JSON)
    # It finds a lesson's mistake in a tool call.
    check: Mapped[StoredCheck | None] = mapped_column(JSON)
    # The gateway holds back a reply that breaks it.
    enforced: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    expires_at: Mapped[datetime | None]
    # It is in every prompt, as a fact is while the facts fit.
    pinned: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    # It has taken the place of something that was in every prompt, and so is there itself.
    replaces_fact: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    # The one app that is served it. None for all.
    only_for: Mapped[str | None]
    # The one user of that app who is served it, from `audience.end_user`.
    for_user: Mapped[str | None]
    # For an example, the step of that app's workflow. It follows the app's prompts, so no version has it.
    step: Mapped[StoredStep | None] = mapped_column(JSON)
    # Colleagues should not learn it from a bot. Until it is approved, it is in no prompt at all.
    confidential: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    # When it was said, and whether by a person who is believed. These decide what replaces what.
    said_at: Mapped[datetime]
    believed: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    # The change that last stated it. What it is later found to replace belongs to that change.
    stated_in: Mapped[str] = mapped_column(default="", server_default="")
    # A model has yet to compare it with the others on its subject.
    needs_comparing: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    # The same for examples with the same question.
    question_key: Mapped[str | None]
    # How many different people have made this claim, or have repeated this fact.
    said_by: Mapped[int] = mapped_column(default=0, server_default="0")
    fingerprint: Mapped[str]
    # Its words and its example questions, folded and simplified, for `repository.holding`.
    search_text: Mapped[str]

    confidence: Mapped[float]
    # Decay counts from here: the last adoption or approval, and the confidence at that time.
    anchor_confidence: Mapped[float]
    anchored_at: Mapped[datetime]
    hit_count: Mapped[int] = mapped_column(default=0)
    succeeded: Mapped[int] = mapped_column(default=0)
    failed: Mapped[int] = mapped_column(default=0)
    evidence: Mapped[int] = mapped_column(default=1)

    # Counts up whenever the advice changes, so that outcomes of the old advice are left out.
    experiment: Mapped[int] = mapped_column(default=0)
    # Of the runs that have expired, by holdout rate: shown, their successes, withheld, theirs.
    tallies: Mapped[dict[str, list[int]]] = mapped_column(JSON, default=dict)
    # Whether any outcome counts in its experiment, of those or of runs that are still kept.
    has_tallies: Mapped[bool] = mapped_column(default=False)
    verdict: Mapped[str] = mapped_column(default="undecided")
    uneven_reported: Mapped[bool] = mapped_column(default=False)

    links: Mapped[list[StoredLink]] = mapped_column(JSON, default=list)
    # By lesson id, how often the two were adopted together.
    companions: Mapped[dict[str, int]] = mapped_column(JSON, default=dict)
    merged_into: Mapped[str | None] = mapped_column(index=True)

    reviewed: Mapped[bool] = mapped_column(default=False)
    in_review: Mapped[bool] = mapped_column(default=False)
    review_reasons: Mapped[list[ReviewReason]] = mapped_column(JSON, default=list)

    app: Mapped[str]
    app_id: Mapped[str | None]
    # The run that taught it, which may have expired: see `record.sources`.
    run_id: Mapped[str | None]
    # The caller's id for that run. It is only shown, since several runs may have it.
    run_label: Mapped[str | None]
    reflection_id: Mapped[str | None]
    fault_step: Mapped[int | None]

    version: Mapped[int] = mapped_column(default=0)
    revision: Mapped[int] = mapped_column(sa.BigInteger)
    created_at: Mapped[Created]
    updated_at: Mapped[Created]

    _retrieved: Mapped[RetrievedCount | None] = relationship(
        primaryjoin="foreign(RetrievedCount.item_id) == Item.id",
        lazy="joined",
        viewonly=True,
    )

    @property
    def is_steady(self) -> bool:
        """All but ordinary lessons neither decay nor take steps, and are never withheld."""
        return self.kind in ("fact", "example") or bool(self.pinned or self.enforced)

    @property
    def is_unchecked(self) -> bool:
        """It is for one user and no reviewer stands behind it, so it is only that user's word."""
        return bool(self.for_user) and not self.reviewed

    @property
    def is_private(self) -> bool:
        """Only a reviewer may read it, and nothing that others get may quote it."""
        return bool(self.for_user or self.confidential)

    @validates("body")
    def _follow_body(self, _: str, body: Body) -> Body:
        self.kind = body.kind
        return body

    def update(self, values: Mapping[str, Any]) -> None:
        """Set fields by the names that a version has for them."""
        common = {**kinds.as_common(self.body), **values}
        self.body = kinds.body_of(values.get("kind", self.kind), common)
        for name in values.keys() - {"kind", *kinds.COMMON_FIELDS}:
            setattr(self, name, values[name])

    @property
    def problem(self) -> str:
        return self.body.problem

    @property
    def right_action(self) -> str:
        return self.body.right_action

    @property
    def wrong_action(self) -> str | None:
        return getattr(self.body, "wrong_action", None)

    @property
    def draft(self) -> str | None:
        return getattr(self.body, "draft", None)

    @property
    def tool(self) -> str | None:
        return getattr(self.body, "tool", None)

    @property
    def parameters(self) -> dict[str, Any] | None:
        return getattr(self.body, "parameters", None)

    @property
    def text(self) -> str | None:
        return getattr(self.body, "text", None)

    @property
    def question(self) -> str | None:
        return self.problem if self.kind == "example" else None

    @property
    def answer(self) -> str | None:
        return self.right_action if self.kind == "example" else None

    def start_experiment(self) -> None:
        self.experiment += 1
        self.tallies, self.verdict = {}, "undecided"
        self.has_tallies = self.uneven_reported = False

    @property
    def guarded_tools(self) -> list[str]:
        """The tools before whose call it matters."""
        if self.kind in ("fact", "example"):
            return []
        texts = self.problem, self.wrong_action, self.right_action
        named = kinds.tools_named(self.tool, *texts) if self.guards is None else self.guards
        return list(dict.fromkeys([*named, self.check["tool"]])) if self.check else named

    def has_expired(self, now: datetime) -> bool:
        return self.expires_at is not None and self.expires_at <= now

    @property
    def retrieved(self) -> int:
        # A lesson made in this session has not loaded its count, and has none.
        counted = self.__dict__.get("_retrieved")
        return counted.count if counted else 0


# Its row stays without words, so that every replica's index learns that it is gone.
IS_PURGED = Item.search_text == ""


class Change(Base):
    """One act of a person or of the model. Its events are the versions that it made."""

    __tablename__ = "changes"
    __table_args__ = (sa.Index(None, "workspace_id", "id"), sa.Index(None, "run_id"))

    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId]
    action: Mapped[str]
    actor: Mapped[str]
    by_reviewer: Mapped[bool]
    reason: Mapped[str | None] = mapped_column(MessageText)
    run_id: Mapped[str | None]
    # For an undo, the change that it took back.
    undoes: Mapped[str | None]
    is_undone: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[Created]


class Event(Base):
    """One version of an item."""

    __tablename__ = "events"
    __table_args__ = (sa.Index(None, "action", "created_at"), sa.Index(None, "run_id"))

    item_id: Mapped[str] = mapped_column(
        "experience_id", sa.ForeignKey("experiences.id"), primary_key=True
    )
    version: Mapped[int] = mapped_column(primary_key=True)
    # None for what goes on by itself: feedback, decay, expiry and the model's hints.
    change_id: Mapped[str | None] = mapped_column(sa.ForeignKey("changes.id"), index=True)
    action: Mapped[str]
    actor: Mapped[str]
    reason: Mapped[str | None] = mapped_column(MessageText)
    run_id: Mapped[str | None]
    # The old values of the fields that changed.
    before: Mapped[dict[str, Any] | None]
    # The whole version, so that it can be restored.
    after: Mapped[dict[str, Any]]
    # The triggers that it took away, for a restore. No reply or export holds them.
    removed_triggers: Mapped[list[StoredTrigger] | None] = mapped_column(JSON)
    created_at: Mapped[Created]

    # These tell the session to insert the item and the change before the event.
    item: Mapped[Item] = relationship()
    change: Mapped[Change | None] = relationship()


class Exposure(Base):
    """How many expired conversations took part in an experiment, with an outcome or without."""

    __tablename__ = "exposures"

    # Or `holdout.overall_id`, for the experiment on a workspace's lessons as a whole.
    item_id: Mapped[str] = mapped_column("experience_id", primary_key=True)
    experiment: Mapped[int] = mapped_column(primary_key=True)
    # The holdout rate.
    rate: Mapped[str] = mapped_column(primary_key=True)
    shown: Mapped[int]
    withheld: Mapped[int]
