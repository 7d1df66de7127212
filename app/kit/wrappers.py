"""Takes a user's own words out of what their app has wrapped them in."""

import re

# Longer messages are documents, and their ends are all that is looked at.
MAX_CHARS = 20_000
_NAMES = r"(?:user[ _]?)?(?:question|query|input|message)|(?:用户的?)?(?:问题|提问|输入)"
_TAGGED_QUESTION = re.compile(rf"<({_NAMES})>(.*?)</\1>", re.I | re.S)
_TAGGED = re.compile(r"<([a-z][\w-]{2,40})(?: [^<>]{0,200})?>.*?</\1>", re.I | re.S)
_NOTE = re.compile(r"\s*<[\w-]*(?:system|context|environment)", re.I)
_LABEL = re.compile(rf"(?:^|(?<=[.。] ))[#* ]{{0,5}}(?:{_NAMES})\** ?[:：]\**\s*", re.I | re.M)
_DATE, _CLOCK = (
    r"\d{4}[-/]\d\d?[-/]\d\d?",
    r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?(?: ?(?:Z|UTC|[+-]\d\d:?\d\d))?",
)
# In brackets, or a whole date and time. A bare "10:30 suits me" is the user's.
_TIME = re.compile(
    rf"^\s*(?:[\[(【][^\])】\n]{{0,30}}{_CLOCK}[^\])】\n]{{0,10}}[\])】]|{_DATE}[ T]{_CLOCK})[\s:|-]*"
)


def own_words(message: str) -> str:
    """Without tagged context, a leading time, or the prompt before a label such as "Question:"."""
    if len(message) > MAX_CHARS:
        message = f"{message[: MAX_CHARS // 2]} … {message[-MAX_CHARS // 2 :]}"
    if tagged := _TAGGED_QUESTION.findall(message):
        return str(tagged[-1][1].strip() or message)
    text = _TAGGED.sub("", message).strip() or message
    *_, text = [text, *filter(None, _LABEL.split(text)[1:])]
    return _TIME.sub("", text).strip() or message


def is_only_context(message: str) -> bool:
    """Whether all of it is an app's tagged note, such as a `<system-reminder>`."""
    opening = message[:MAX_CHARS]
    return bool(_NOTE.match(opening)) and not _TAGGED.sub("", opening).strip()
