"""A call that is part of a run, as the gateway holds it on its way to the model and back.

Those that a client makes for itself, such as for a title or a compaction, are part of none.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import takewhile

from app.core.knowledge.prompt import has_block
from app.core.knowledge.steps import NO_PROMPT, SystemPrompt
from app.core.record.additions import Addition
from app.core.record.addresses import Address
from app.core.record.models import StoredAttempt
from app.core.traces.conversation import offered_tools
from app.core.traces.trace import NOT_KEPT, OfferedTool, Step
from app.entry.gateway import clients, history
from app.entry.gateway.auth import Caller
from app.entry.gateway.dialogue import Dialogue, letters
from app.entry.gateway.history import History
from app.entry.gateway.protocols.base import ParsedRequest, Protocol
from app.features.serving.log import Logged
from app.kit.inputs import clean
from app.kit.text import digest

OPENING_CHARS = 250
_CHAT = r"(?:chat|conversation)"
_THIS_CHAT = (
    rf"(?:(?:this|the|a|our)(?: above| following| given)? {_CHAT}(?: history)?\b(?! app| widget))"
)
# An order begins a sentence. "Write a function to generate a title for a chat" is none.
_ORDER = r"(?:^|[.,:\n] ?)(?:please )?"
# For front ends that say nothing of their own calls, such as Dify.
_ASKS_FOR_A_LABEL = re.compile(
    r"^you are asked to generate a \w{1,20} chat title"
    r"|decompos\w{1,20} the user.s input into|predict the \w+ most likely questions"
    rf"|{_ORDER}(?:generate|create|write|suggest) an? (?:(?!(?:with|to|that|which|for)\b)[\w,-]+ ){{0,5}}title"
    rf"(?:,| (?:for|of|to|that|which|with|in|based|from|\w{{1,20}}ing)\b)[^.]{{0,80}}\b{_THIS_CHAT}"
    rf"|{_ORDER}(?:summari[sz]e|give) {_THIS_CHAT}[^.?]{{0,30}} an? (?:[\w,-]+ ){{0,3}}title\b"
    r"|(?:对话|会话|聊天).{0,12}(?:生成|起|取|总结).{0,12}标题(?![的功生函接模])",
    re.I,
)
# Open WebUI and its forks hand the model the chat as a document. Its prompt for documents lacks this.
_HANDS_OVER_THE_CHAT = re.compile(rf"{_CHAT}[ _]history|past conversation", re.I)
# The turn that is under way, the one that it follows, and the one that tells that from its likes.
LINKED_TURNS = 3
# In place of an addition's id, where a provider keeps notes that we could not look up.
UNKNOWN = "unknown"


def is_background(steps: Sequence[Step]) -> bool:
    """A check of the key, or a call for a title, tags or questions to suggest."""
    if len(steps) == 1 and steps[0].text.strip() == "ping":
        return True
    last = steps[-1].text.lstrip() if steps[-1].role == "user" else ""
    if last.startswith("### Task:") and _HANDS_OVER_THE_CHAT.search(last.partition("<context>")[0]):
        return True
    # Behind a history, the order comes as the last message. Otherwise it may be the system prompt.
    orders = [step.text for step in steps] if len(steps) <= 2 else [last]
    return any(_ASKS_FOR_A_LABEL.search(text.lstrip()[:OPENING_CHARS]) for text in orders)


@dataclass(frozen=True)
class State:
    """What a call leaves for the next one. It is stored with its links."""

    # The last addition that the conversation has.
    addition: str | None = None
    # A digest of all that its items were last found to fit, and when the first of them expires.
    checked: str = ""
    expires: float | None = None
    # Digests of the system prompt and of the tools.
    prompt: str = ""
    tools: str = ""
    # How many messages the app has sent that are not the model's, and a digest of those.
    sent_count: int = 0
    sent_digest: str = ""
    # So many of the first messages go without their reasoning, since the provider refused it.
    thinking_from: int = 0
    # How many steps the reply has. None where the record lacks the call's text.
    reply_steps: int | None = None
    # Calls that the provider has kept and the app never got. Each is a type and an id.
    stopped: Sequence[Sequence[str]] = ()
    # A coding agent's id for the user's message.
    turn: str = ""

    def as_json(self, **changes: object) -> dict[str, object]:
        """Each of a call's links has a copy, so what is rarely set is left out."""
        return {name: x for name, x in (vars(self) | changes).items() if x not in ((), "")}


@dataclass(frozen=True)
class Place:
    """Where a call stands among the earlier ones."""

    address: Address
    # The call whose link led here, and the name of its run.
    follows: str | None = None
    followed_run: str | None = None
    # What the call left whose request this one extends.
    state: State | None = None
    # A call that had all of this one's messages before `new_from`.
    base: str | None = None
    new_from: int = 0
    # Whether the messages from there on begin with that call's reply.
    repeats_reply: bool = False
    # Whether no person wrote what is new, as with a subagent's task.
    is_agents_own: bool = False


@dataclass(frozen=True)
class Plan:
    """What is added to a call."""

    # As on a `State`, once the call is made.
    addition: str | None = None
    checked: str = ""
    expires: float | None = None
    # All that the conversation has, and what goes with this request. A provider may keep the rest.
    chain: Sequence[Addition] = ()
    sent: Sequence[Addition] = ()
    retrieval: Logged | None = None


@dataclass
class LiveCall:
    caller: Caller
    protocol: Protocol
    request: ParsedRequest
    model: str | None
    provider: str
    history: History
    # Its last turns, without the system prompt and the tool rounds before the latest.
    dialogue: Dialogue
    # Of the request's own system prompt and tools.
    digests: tuple[str, str]
    # These two are replaced, on the event loop, by what is found in time.
    place: Place
    plan: Plan
    system_prompt: SystemPrompt = NO_PROMPT
    # The system prompt's text, where no user has written. Searches go by it.
    task: str = ""
    # `dialogue.letters`, which several of its links need of one long answer.
    letters: Callable[[str], str] = field(default_factory=lambda: cache(letters))
    # What enforcement did about its reply. The second is as on a `State`.
    attempts: Sequence[StoredAttempt] = ()
    stopped: Sequence[Sequence[str]] = ()

    @property
    def question(self) -> str | None:
        """The user's new message. None in a tool round."""
        turns = [] if self.place.is_agents_own else self.dialogue.turns
        return turns[-1].question if turns and not turns[-1].steps else None

    @property
    def is_background(self) -> bool:
        """Then it keeps its conversation's additions, for the provider's cache, and is not recorded."""
        return bool(self.caller.client.is_background)

    @property
    def failed_call(self) -> Step | None:
        """Of the tools that have just answered, which may be several."""
        latest = takewhile(lambda step: step.role != "user", reversed(self.dialogue.steps))
        return next((step for step in latest if step.error), None)

    @property
    def _kept(self) -> State | None:
        """What the call before left, if the provider keeps what that had."""
        return self.place.state if self.request.is_history_kept else None

    @property
    def prompt_digest(self) -> str:
        return self._kept.prompt if self._kept and self.request.is_prompt_kept else self.digests[0]

    @property
    def tools_digest(self) -> str:
        return self._kept.tools if self._kept and not self.request.tools else self.digests[1]

    @property
    def unanswered(self) -> Sequence[Sequence[str]]:
        """The stopped calls for whose results the provider waits."""
        return self._kept.stopped if self._kept else ()

    @property
    def kept_count(self) -> int:
        """How many of the app's messages only the provider has."""
        return self._kept.sent_count if self._kept else 0

    def position_of(self, index: int) -> int:
        """An addition's `position` at the end of this message of the request's."""
        return self.kept_count + self.history.from_app.index(index)

    def texts(self) -> dict[int | None, str]:
        """What is added to the request, by the index of the message that it ends."""
        texts: dict[int | None, list[str]] = defaultdict(list)
        for x in (addition for addition in self.plan.sent if addition.text):
            at = None if x.position is None else self.history.from_app[x.position - self.kept_count]
            texts[at].append(x.text)
        return {at: "\n\n".join(parts) for at, parts in texts.items()}

    @property
    def tools(self) -> list[OfferedTool]:
        return offered_tools(clean(self.request.tools))

    @property
    def must_call_a_tool(self) -> bool:
        choice = self.request.options.get("tool_choice")
        kind = choice.get("mode") or choice.get("type") if isinstance(choice, dict) else choice
        return kind not in (None, "auto", "none")

    def without_additions(self) -> Plan:
        """A provider that keeps the history still has the earlier ones."""
        return Plan(self._kept.addition if self._kept else None)


def read_call(
    caller: Caller, protocol: Protocol, request: ParsedRequest, model: str | None, provider: str
) -> LiveCall | None:
    """None for a request that is no part of a run."""
    messages = History.of(request.messages)
    dialogue, prompt = (
        Dialogue.of(messages.last_turns(LINKED_TURNS, with_all_rounds=False)),
        Dialogue.of(request.prompt).steps,
    )
    if has_no_user := not (dialogue.turns or request.is_history_kept):
        if not request.tools:
            return None
        # An agent whose task is in its system prompt.
        dialogue = replace(dialogue, steps=[Step("user", NOT_KEPT), *dialogue.steps])
    # With lessons in its prompt, it has been through /retrieve, and its app reports the run.
    if any(has_block(step.text) for step in (*prompt, *dialogue.steps) if step.role == "system"):
        return None
    client, may_be_label = caller.client, dialogue.steps and not request.tools
    if client.is_background is None and may_be_label and is_background([*prompt, *dialogue.steps]):
        return None
    if client.is_background and not (messages.replies or request.tools or request.is_history_kept):
        return None
    digests = history.digest_of(request.prompt), digest(request.tools)[:16]
    new = messages.messages[messages.last_reply or 0 :]
    is_agents_own = has_no_user or (
        client.is_coding_agent and (bool(client.subagent) or not any(map(clients.is_persons, new)))
    )
    place = Place(caller.new_address(), is_agents_own=is_agents_own)
    plan = Plan(UNKNOWN if request.is_history_kept else None)
    return LiveCall(
        caller,
        protocol,
        request,
        model,
        provider,
        messages,
        dialogue,
        digests,
        place,
        plan,
        SystemPrompt.of(prompt),
        "\n".join(step.text for step in prompt) if has_no_user else "",
    )
