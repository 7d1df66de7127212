"""The one way to ask a model: a purpose, a prompt and the type of the reply.

    hints = Llm(llms, actor, lesson.id).ask(Purpose.HINTS, Prompt(system, fields), Hints)

The purpose chooses the model and the budget. Every call is metered, and every failure is an
LlmError whose text a person can act on. A job that lets LlmUnavailable escape is postponed.
"""

import time
from dataclasses import dataclass, field

import structlog
from sqlalchemy.exc import OperationalError

from app.adapters.llm import errors, replies
from app.adapters.llm.client import CalledOff, Client
from app.adapters.llm.errors import (
    BudgetSpent,
    LlmError,
    LlmMisconfigured,
    LlmTimeout,
    UnreadableReply,
)
from app.adapters.llm.protocols import Fields, Reply, Request
from app.adapters.llm.replies import T
from app.core.providers import budget
from app.core.providers.budget import Purpose
from app.core.providers.llms import Llms
from app.core.record import usage
from app.core.workspaces.actor import Actor
from app.kit.text import as_text

log = structlog.get_logger()

# The same words at the same temperature would likely fail the same way.
WARMER_A_TRY = 0.3


@dataclass(frozen=True)
class Prompt:
    system: str
    # Anything but text goes as JSON, where a text can't break out of its place.
    user: object
    temperature: float = 0
    # How often to ask while the reply can't be read.
    tries: int = 1
    # An object that the reply only repeats from `user` was planted there, and is passed over.
    ignores_echoes: bool = True

    def request(self, *, as_json: bool, attempt: int = 0) -> Request:
        options: Fields = {"response_format": {"type": "json_object"}} if as_json else {}
        options["temperature"] = self.temperature + WARMER_A_TRY * attempt
        said = {"system": self.system, "user": as_text(self.user)}
        return Request([{"role": role, "content": x} for role, x in said.items()], (), options)


@dataclass
class Llm:
    """The store's models, for one piece of work: a reflection, say, or one call of /refine.

    The budget is checked until its first reply, so that what was paid for can be finished.
    """

    llms: Llms
    # None for a measurement by the operator, which no workspace pays for.
    actor: Actor | None
    # The reflection, refinement or item that the calls serve.
    subject: str = ""
    # Whose share of the budget pays.
    person: str | None = None
    # For each call. By default, HINDSIGHT_LLM_TIMEOUT_SECONDS.
    seconds: float | None = None
    # For all its calls, on the monotonic clock.
    deadline: float = float("inf")
    called_off: CalledOff | None = None
    replies: list[Reply] = field(default_factory=list)

    def ask(
        self, purpose: Purpose, prompt: Prompt, reply_type: type[T], client: Client | None = None
    ) -> T:
        """The reply as a pydantic model, whose first field it must have, or as `str`."""
        quoted = replies.texts_in(prompt.user) if prompt.ignores_echoes else ""
        attempt = 0
        while True:
            is_last = attempt + 1 >= prompt.tries
            # DeepSeek's JSON mode blanks a reply that is not JSON, so a last retry goes without.
            as_json = reply_type is not str and not (attempt and is_last)
            reply = self.send(purpose, prompt.request(as_json=as_json, attempt=attempt), client)
            if reply.refusal:
                raise errors.refused(reply.refusal)
            try:
                return replies.read(reply, reply_type, quoted)
            except UnreadableReply:
                if reply.cut_off:
                    # It has had its try with more room.
                    raise UnreadableReply(errors.CUT_OFF) from None
                if is_last:
                    raise
            attempt += 1

    def send(self, purpose: Purpose, request: Request, client: Client | None = None) -> Reply:
        """The next step in a whole conversation. `client` takes the place of the purpose's model."""
        client = client or self.client(purpose)
        self.require_budget(purpose)
        if reason := self.called_off and self.called_off():
            raise LlmError(reason)
        seconds = min(self.seconds or self.llms.seconds, self.deadline - time.monotonic())
        if seconds <= 0:
            raise LlmTimeout("The request's time ran out.")
        try:
            reply = client.send(request, seconds, self.called_off)
        except LlmTimeout:
            # The selector hangs up often, and such a call may still be billed.
            if purpose is Purpose.SELECTION:
                unanswered = Reply(
                    "", request.estimated_tokens, 0, model=client.model, seconds=seconds
                )
                self._meter(purpose, unanswered)
            raise
        self._meter(purpose, reply)
        return reply

    def client(self, purpose: Purpose) -> Client:
        if (client := self.llms.get(purpose.role)) is None:
            raise LlmMisconfigured(errors.NOT_CONFIGURED)
        return client

    def require_budget(self, purpose: Purpose) -> None:
        """Every call does this. It is public for a job that has costly work to do before its call."""
        if self.actor and self.llms.db and not self.replies:
            with self.llms.db.read() as session:
                if reason := budget.shortage(session, self.actor, purpose, self.person):
                    raise BudgetSpent(reason, retry_after=budget.RECHECK_SECONDS)

    def _meter(self, purpose: Purpose, reply: Reply) -> None:
        self.replies.append(reply)
        if self.actor and self.llms.db:
            try:
                usage.meter(
                    self.llms.db, self.actor, purpose.account, self.subject, self.person, reply
                )
            except OperationalError:
                # The reply is paid for, so the caller still gets it.
                log.warning("llm_call_not_metered", purpose=purpose.account)
