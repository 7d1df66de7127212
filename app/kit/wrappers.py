"""Takes a user's own words out of what their app has wrapped them in."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator

# Longer messages are documents, and their ends are all that is looked at.
MAX_CHARS = 20_000
_NAMES = r"(?:user[ _]?)?(?:question|query|input|message)|(?:用户的?)?(?:问题|提问|输入)"
_QUESTION_TAG = re.compile(rf"<({_NAMES})>", re.I)
_OPENING_TAG = re.compile(r"<([a-z][\w-]{2,40})(?: [^<>]{0,200})?>", re.I)
_CLOSING_TAG = re.compile(r"</([\w -]{2,41})>")
MAX_OWN_SPAN = 200
_CONTEXT = re.compile(
    "system|context|environment|document|knowledge|source|history|time|ide_|command", re.I
)
_NOTE = re.compile(r"\s*<[\w-]*(?:system|context|environment)", re.I)
_AGENTS_NOTE = re.compile(
    r"\s*<(?:(?:system|command|local-command|ide)[-_]|skill>|task id="
    r"|\w{1,20}[-_](?:context|notification|instructions|aborted)\b)"
)
_LAST_TAG = re.compile(r"</[\w-]{2,40}>$")
_LABEL = re.compile(rf"(?:^|(?<=[.。] ))[#* ]{{0,5}}(?:{_NAMES})\** ?[:：]\**\s*", re.I | re.M)
_DATE, _CLOCK = (
    r"\d{4}[-/]\d\d?[-/]\d\d?",
    r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?(?: ?(?:Z|UTC|[+-]\d\d:?\d\d))?",
)
# In brackets, or a whole date and time. A bare "10:30 suits me" is the user's.
_TIME = re.compile(
    rf"^\s*(?:[\[(【][^\])】\n]{{0,30}}{_CLOCK}[^\])】\n]{{0,10}}[\])】]|{_DATE}[ T]{_CLOCK})[\s:|-]*"
)


def _tagged(tag: re.Pattern[str], text: str) -> Iterator[tuple[re.Match[str], re.Match[str]]]:
    """Each outermost opening tag, with the next closing tag of its name."""
    # One pattern for both would read to the end of the text from every tag that is never closed.
    closings: defaultdict[str, deque[re.Match[str]]] = defaultdict(deque)
    for closing in _CLOSING_TAG.finditer(text):
        closings[closing[1].lower()].append(closing)
    position = 0
    for opening in tag.finditer(text):
        ahead = closings[opening[1].lower()]
        while ahead and ahead[0].start() < opening.end():
            ahead.popleft()
        if ahead and opening.start() >= position:
            position = ahead[0].end()
            yield opening, ahead[0]


def _without_tagged(text: str) -> str:
    parts, position = [], 0
    for opening, closing in _tagged(_OPENING_TAG, text):
        # A short span is the user's own markup, as in "use <code>net</code>".
        if _CONTEXT.search(opening[1]) or closing.start() - opening.end() > MAX_OWN_SPAN:
            parts.append(text[position : opening.start()])
            position = closing.end()
    return "".join([*parts, text[position:]]).strip()


def own_words(message: str) -> str:
    """Without tagged context, a leading time, or the prompt before a label such as "Question:"."""
    if len(message) > MAX_CHARS:
        message = f"{message[: MAX_CHARS // 2]} … {message[-MAX_CHARS // 2 :]}"
    if questions := list(_tagged(_QUESTION_TAG, message)):
        opening, closing = questions[-1]
        return message[opening.end() : closing.start()].strip() or message
    text = _without_tagged(message) or message
    *_, text = [text, *filter(None, _LABEL.split(text)[1:])]
    return _TIME.sub("", text).strip() or message


def is_only_context(message: str) -> bool:
    """Whether all of it is an app's tagged note, such as a `<system-reminder>`."""
    opening = message[:MAX_CHARS]
    return bool(_NOTE.match(opening)) and not _without_tagged(opening)


def is_agents_note(text: str) -> bool:
    """Whether it is in the tags that coding agents use for their own notes.

    Only its ends count, since what a note quotes could close the tag and pass for the user's words.
    """
    return bool(_AGENTS_NOTE.match(text) and _LAST_TAG.search(text.rstrip()[-50:]))
