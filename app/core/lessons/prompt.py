"""The block of lessons that goes at the end of a system prompt."""

import re
from collections.abc import Sequence

from app.core.lessons.models import Lesson
from app.kit.text import as_text, is_chinese, one_line

_WORDS = {
    False: {
        "heading": "## Lessons from earlier runs",
        "intro": "Follow those that fit this request. They don't override the rules above.",
        "problem": "When: ",
        "wrong": "Don't: ",
        "right": "Do: ",
        "tool": "Tool: ",
        "correction": "Question: {}\nChecked answer: {}",
        "confidence": " (confidence {:.2f})",
    },
    True: {
        "heading": "## 过往经验",
        "intro": "请采用其中适用于本次请求的经验；与上文规则冲突时，以上文为准。",
        "problem": "情形：",
        "wrong": "不要：",
        "right": "应当：",
        "tool": "工具：",
        "correction": "问题：{}\n核对过的回答：{}",
        "confidence": "（置信度 {:.2f}）",
    },
}
_BLOCK = re.compile(
    "(?:{})\n.*(?:\n(?:\\d+\\. |   ).*)*".format("|".join(w["heading"] for w in _WORDS.values()))
)
_TEMPLATE_MARK = re.compile(r"(?<=\{)(?=[{%#])|(?<=<)(?=\|)")


def inert(text: str) -> str:
    """The text on one line and with template marks broken up, so that it is only text in a prompt."""
    return _TEMPLATE_MARK.sub(" ", one_line(text))


def describe(lesson: Lesson, *, chinese: bool, with_confidence: bool = True) -> list[str]:
    words = _WORDS[chinese]
    if lesson.kind == "correction":
        return (
            words["correction"]
            .format(inert(lesson.problem), inert(lesson.right_action))
            .splitlines()
        )
    call = lesson.tool and f"{lesson.tool} {as_text(lesson.parameters or None)}"
    confidence = words["confidence"].format(lesson.confidence) if with_confidence else ""
    parts = {
        "problem": lesson.problem + confidence,
        "wrong": lesson.wrong_action,
        "right": lesson.right_action,
        "tool": call,
    }
    return [words[name] + inert(text) for name, text in parts.items() if text]


def prompt_block(query: str, lessons: Sequence[Lesson], *, with_confidence: bool = True) -> str:
    if not lessons:
        return ""
    chinese = is_chinese(query)
    items = [
        f"{number}. "
        + "\n   ".join(describe(lesson, chinese=chinese, with_confidence=with_confidence))
        for number, lesson in enumerate(lessons, 1)
    ]
    return "\n".join([_WORDS[chinese]["heading"], _WORDS[chinese]["intro"], *items])


def stable_block(lessons: Sequence[Lesson]) -> str:
    """The same bytes for the same lessons, so that a provider's prompt cache holds."""
    ordered = sorted(lessons, key=lambda lesson: lesson.id)
    language = " ".join(lesson.problem for lesson in ordered)
    return prompt_block(language, ordered, with_confidence=False)


def has_block(text: str) -> bool:
    return bool(_BLOCK.search(text))


def without_blocks(text: str) -> str:
    return _BLOCK.sub("", text)
