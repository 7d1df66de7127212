"""The live knowledge as one Markdown file. It holds nothing that traffic moves, so it is fit for git."""

import re
from collections.abc import Iterator
from functools import partial

from app.core.lessons import repository
from app.core.lessons.audience import Audience, holds
from app.core.lessons.models import Item
from app.core.lessons.prompt import describe
from app.core.workspaces.actor import Actor
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.text import one_line

BATCH_SIZE = 500
_WORDS = {
    "en": {
        "title": "Knowledge",
        "fact": "Facts",
        "lesson": "Lessons",
        "example": "Examples",
        "only_for": "Only for the app {}.",
        "domain": "In the domain {}.",
        "expires_at": "Until {:%Y-%m-%d}.",
    },
    "zh": {
        "title": "知识",
        "fact": "事实",
        "lesson": "经验",
        "example": "示例",
        "only_for": "仅限应用 {}。",
        "domain": "所属领域 {}。",
        "expires_at": "有效期至 {:%Y-%m-%d}。",
    },
}
# What would begin a heading, a list, a quotation, a tag or a link.
_MARKUP = re.compile(r"^[#>+*=`~-]|(?<=^\d)[.)](?= )|<(?=[A-Za-z/!])|(?<=\])\(")


def _as_text(line: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(line))


def _entry(item: Item, language: str) -> str:
    words = _WORDS[language]
    lines = describe(item, chinese=language == "zh", with_confidence=False)
    limits = (name for name in ("only_for", "domain", "expires_at") if getattr(item, name))
    notes = " ".join(words[name].format(getattr(item, name)) for name in limits)
    # An answer may be code, whose lines and indents count.
    is_block = item.kind == "example" and len(lines) > 2
    lines = [*(lines[:1] if is_block else lines), *filter(None, [notes])]
    text = "- " + "\\\n  ".join(map(_as_text, lines))
    if is_block:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", item.right_action))])
        text += "".join(f"\n  {line}" for line in (fence, *item.right_action.splitlines(), fence))
    return f"{text}\n"


def write(db: Database, actor: Actor, language: str) -> Iterator[tuple[str, int]]:
    words = _WORDS[language]
    yield f"# {words['title']}\n", 0
    for kind in ("fact", "lesson", "example"):
        query = repository.in_workspace(actor).filter_by(kind=kind, status="active", for_user=None)
        heading, cursor = f"\n## {words[kind]}\n\n", ""
        while True:
            with db.read() as session:
                items = session.scalars(
                    query.where(Item.id > cursor).order_by(Item.id).limit(BATCH_SIZE)
                ).all()
                lookup = partial(session.get, Item)
                live = [x for x in items if holds(x, Audience.of_item(x), now(), lookup)]
            if not items:
                break
            cursor = items[-1].id
            if live:
                yield heading + "".join(_entry(item, language) for item in live), len(live)
                heading = ""
