"""Whether a user's message says that the answer before it was wrong.

It must be about the answer: "you sent the wrong size" and 地址不对 are about an order.
"""

import re

from app.core.traces.trace import Step, Trace
from app.kit.text import fold, simplified

# A complaint comes first. Further on, the same words tend to be part of a story.
OPENING_CHARS = 160

_CLAUSE_END = re.compile(r"[,.!?;。、~…\n]+|\s[-–—]\s")
# What may come before a complaint and says nothing itself.
_LEAD = re.compile(
    r"(?:(?:no+|nope|but|sorry|hmm+|wait|um+|ugh|well|actually|thanks|thank you|i think|i believe)\b"
    r"|[不哎唉嗯啊喂诶](?![\w])|等等|谢谢|但是|可是|[\s,.!?;。、~…])*"
)
_DEGREE = r"(?:(?:still|just|all|so|simply|plain|totally|completely|clearly|also|again) )*"
_BAD = (
    r"(?:wrong|incorrect|inaccurate|mistaken|false|useless|unhelpful|nonsense|irrelevant|outdated"
    r"|not (?:\w+ly |quite |at all )?(?:right|correct|true|accurate|helpful|it$|helping|listening))"
)
_IS_BAD = (
    rf" (?:(?:is|are|was|were|seems?|looks?|does|can) (?:not be right|{_DEGREE}{_BAD}\b(?! now))"
    rf"|{_DEGREE}(?:does|did) not (?:answer|(?:look|seem|sound) (?:right|correct)|make (?:any )?sense|help$))"
)
_WRONG_IN_CHINESE = (
    r"(?:好像|完全|根本|明显|还是|肯定|也|都|又|全|是|就)*"
    r"(?:不对|不正确|不准确?|有误|错误的|错的|[说答搞弄算理解看查记]{0,2}错了)[的啊呀吧哦了啦嘛]*"
)
# These name no subject, or only "it". After other words they are about those: a parcel, say.
_AS_AN_OPENING = re.compile(
    rf"{_DEGREE}{_BAD}(?: answer| again)?$|(?:it|this){_IS_BAD}"
    r"|(?:that|this) (?:is the wrong|(?:still )?(?:did|does) not (?:work|help)|makes no sense)"
    rf"|(?>(?:这个?|那个?)?{_WRONG_IN_CHINESE})+(?:$| )|错$"
)
_IN_ANY_CLAUSE = re.compile(
    r"(?:that|you|(?:your|that|this|the) (?:\w+ )?"
    r"(?:answer|reply|response|info|information|calculation|math|advice)"
    rf"|the \w+(?: \w+)? you (?:gave|told|quoted)(?: me)?){_IS_BAD}"
    r"|(?:(?:that|this|it) (?:is|was) )?not (?:what i (?:asked|meant|said|was asking|am asking)|my question)"
    r"|you (?:have |just )?(?:misunderst|misread|got (?:it|that|this) (?:all )?wrong"
    r"|made (?:a mistake|an error|that up|it up)|(?:did|do|have) not (?:answer|understand|listen|read)|ignored my)"
    r"|you (?:have |just )?(?:used|picked|chose|gave|quoted|cancel+ed|booked|changed|looked up) (?:me )?the wrong"
    r"|i (?:did not|never) (?:ask|say|tell you)\b|i (?:already|just) told you"
    rf"|(?:[你您](?:刚才)?(?:[给说算]的\w{{0,4}}?|这)?"
    rf"|(?:[你您]的?|这个?|那个?)?(?:回答|答案|回复|[说答算])[的得]?){_WRONG_IN_CHINESE}"
    r"|[你您](?:又|好像|完全|是不是|肯定)*(?:[说答搞弄算看查记]|理解|回答)错"
    r"|.{0,4}(?:答非所问|驴唇不对马嘴|胡说|瞎说|乱说|瞎编|胡编)"
    r"|(?:这|那|我)?(?:根本|并)?不是(?:我(?:想?要|问|说)的|这个意思|问这个|问的这个|这样的?$)"
    r"|我(?:问|说)的(?:不是|明明)|我(?:没有?|又没)(?:问(?!题)|让你|叫你)|我都说了"
    r"|[你您](?:根本|还是)?没有?(?:听懂|理解|明白|回答|看懂)"
)
_INSISTS = re.compile(r"i (?:asked|said)\b.*\bnot\b")
_CONTRACTIONS = {
    r"\bcan['’]?t\b": "can not",
    r"\b(is|are|was|were|do|does|did|have)n['’]?t\b": r"\1 not",
    r"\b(that|it)['’]?s\b": r"\1 is",
    r"\byou['’]?re\b": "you are",
    r"\byou['’]ve\b": "you have",
    r"\bi['’]m\b": "i am",
}


def _without_lead(text: str) -> str:
    return _LEAD.sub("", text, count=1)


def is_complaint(message: str) -> bool:
    text = simplified(fold(message[:OPENING_CHARS]))
    for short, long in _CONTRACTIONS.items():
        text = re.sub(short, long, text)
    text = _without_lead(text)
    clauses = [_without_lead(clause).strip() for clause in _CLAUSE_END.split(text)]
    opens = _AS_AN_OPENING.match(clauses[0]) or _INSISTS.match(text)
    return bool(opens) or any(map(_IN_ANY_CLAUSE.match, clauses))


def last_in(trace: Trace) -> Step | None:
    """The run's last message in which the user complains of an answer that the trace holds."""
    answered = next((s.number for s in trace.steps if s.role in ("assistant", "tool")), None)
    replies = (s for s in reversed(trace.own_steps) if answered and s.number > answered)
    return next((s for s in replies if s.role == "user" and is_complaint(s.text)), None)
