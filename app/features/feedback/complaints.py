"""Whether a user's message says that the answer before it was wrong.

It must be about the answer: "you sent the wrong size" and 地址不对 are about an order.
"""

import re

from app.core.traces.trace import Step, Trace
from app.kit.text import fold, simplified

# A complaint comes first. Further on, the same words tend to be part of a story.
OPENING_CHARS = 160

_CLAUSE_END = re.compile(r"[,.!?;:。、~…\n]+|\s[-–—]\s")
_ENGLISH_LEAD = r"(?:(?:no+|nope|but|sorry|hmm+|wait|um+|ugh|well|actually|i think|i believe) )*"
_THE_ANSWER = (
    r"(?:th(?:at|is)|it|you|(?:your|that|this|the) (?:\w+ )?"
    r"(?:answer|reply|response|info|information|calculation|math|figures?|result|advice))"
)
_DEGREE = r"(?:(?:still|just|all|so|simply|plain|totally|completely|clearly|also|again) )*"
_BAD = (
    r"(?:wrong|incorrect|inaccurate|mistaken|false|useless|unhelpful|nonsense|irrelevant|outdated"
    r"|not (?:\w+ly |quite |at all )?(?:right|correct|true|accurate|helpful|it$|helping|listening))"
)
_ENGLISH = re.compile(
    rf"{_ENGLISH_LEAD}(?:{_DEGREE}{_BAD}(?: answer| again)?$"
    rf"|{_THE_ANSWER} (?:is|are|was|were|seems?|looks?|does|can) (?:not be right|{_DEGREE}{_BAD}\b(?! now))"
    rf"|{_THE_ANSWER} {_DEGREE}(?:does|did) not (?:answer|(?:look|seem|sound) (?:right|correct)"
    r"|make (?:any )?sense|help$)"
    r"|(?:that|this) (?:still )?(?:did|does) not (?:work|help)|(?:that|this) makes no sense"
    r"|(?:(?:that|this|it) (?:is|was) )?not (?:what i (?:asked|meant|said|wanted|was asking|am asking)|my question)"
    r"|you (?:have |just )?(?:misunderst|misread|got (?:it|that|this) (?:all )?wrong"
    r"|made (?:a mistake|an error|that up|it up)"
    r"|(?:did|do|have) not (?:answer|understand|listen|read)|ignored my)"
    r"|you (?:have |just )?(?:used|picked|chose|gave|quoted|cancel+ed|booked|changed|looked up) (?:me )?the wrong"
    r"|i (?:did not|never) (?:ask|say|tell you)\b|i (?:already|just) told you|i (?:asked|said)\b.*\bnot\b)"
)
_CONTRACTIONS = {
    r"\bcan['’]?t\b": "can not",
    r"\b(is|are|was|were|do|does|did|have)n['’]?t\b": r"\1 not",
    r"\b(that|it)['’]?s\b": r"\1 is",
    r"\byou['’]?re\b": "you are",
    r"\byou['’]ve\b": "you have",
    r"\bi['’]m\b": "i am",
}
_CHINESE = re.compile(
    r"(?>[你您]?(?:的|给的|这个?|那个?|刚才|上面)*(?:回答|答案|说的|说得|答得|算的|算得|结果|回复)?"
    r"(?:好像|完全|根本|明显|还是|肯定|也|都|又|全|是|就)*"
    r"(?:不对|不正确|不准确?|有误|错误的?|错的|[说答搞弄算理解看查记]{0,2}错了?)[的啊呀吧哦了啦嘛]*)+$"
    r"|[你您](?:又|好像|完全|是不是|肯定)*(?:[说答搞弄算看查记]|理解|回答)错"
    r"|.{0,4}(?:答非所问|驴唇不对马嘴|胡说|瞎说|乱说|瞎编|胡编)"
    r"|(?:这|那|我)?(?:根本|并)?不是(?:我(?:想?要|问|说)的|这个意思|问这个|问的这个|这样的?$)"
    r"|我(?:问|说)的(?:不是|明明)|我(?:没有?|又没)(?:问(?!题)|让你|叫你)|我都说了"
    r"|[你您](?:根本|还是)?没有?(?:听懂|理解|明白|回答|看懂)"
)


def is_complaint(message: str) -> bool:
    text = simplified(fold(message[:OPENING_CHARS]))
    for short, long in _CONTRACTIONS.items():
        text = re.sub(short, long, text)
    clauses = [text, *map(str.strip, _CLAUSE_END.split(text))]
    chinese = (clause for part in clauses for clause in part.split())
    return any(map(_ENGLISH.match, clauses)) or any(map(_CHINESE.match, chinese))


def last_in(trace: Trace) -> Step | None:
    """The run's last message in which the user complains of an answer that the trace holds."""
    answered = next((s.number for s in trace.steps if s.role in ("assistant", "tool")), None)
    replies = (s for s in reversed(trace.own_steps) if answered and s.number > answered)
    return next((s for s in replies if s.role == "user" and is_complaint(s.text)), None)
