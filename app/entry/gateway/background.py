"""Tells the calls that a front end makes for itself, such as for a title, from the user's.

No model can judge this, since the call is waiting. An app can say so itself with `X-Hindsight: off`.
"""

import re
from collections.abc import Sequence

from app.core.traces.trace import Step

OPENING_CHARS = 250
_CHAT = r"(?:chat|conversation)"
_THIS_CHAT = (
    rf"(?:(?:this|the|a|our)(?: above| following| given)? {_CHAT}(?: history)?\b(?! app| widget))"
)
_ASKS_FOR_A_LABEL = re.compile(
    r"decompos\w{1,20} the user.s input into|predict the \w+ most likely questions"
    rf"|(?:generate|create|write|suggest) an? (?:(?!with\b)[\w,-]+ ){{0,5}}title\b[^.]{{0,80}}\b{_THIS_CHAT}"
    rf"|(?:generate|create|write|suggest)\b[^.]{{0,40}}\b{_CHAT} title"
    rf"|(?:summari[sz]e|give) {_THIS_CHAT}[^.?]{{0,30}} an? (?:[\w,-]+ ){{0,3}}title\b"
    r"|(?:对话|会话|聊天).{0,12}(?:生成|起|取|总结).{0,12}标题",
    re.I,
)
# Open WebUI and its forks hand the model the chat as a document. Its prompt for documents lacks this.
_HANDS_OVER_THE_CHAT = re.compile(rf"{_CHAT}[ _]history|past conversation", re.I)


def is_background(steps: Sequence[Step]) -> bool:
    """A check of the key, or a call for a title, tags or questions to suggest."""
    if len(steps) == 1 and steps[0].text.strip() == "ping":
        return True
    last = steps[-1].text.lstrip() if steps[-1].role == "user" else ""
    if last.startswith("### Task:") and _HANDS_OVER_THE_CHAT.search(last.partition("<context>")[0]):
        return True
    # Behind a history, the order comes as the last message. Otherwise it may be the system prompt.
    orders = [step.text for step in steps] if len(steps) <= 2 else [last]
    return any(_ASKS_FOR_A_LABEL.search(text[:OPENING_CHARS]) for text in orders)
