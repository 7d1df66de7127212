"""Links between lessons. Each is kept on both of its ends. No database here."""

from collections.abc import Sequence
from itertools import combinations

from app.core.knowledge import history
from app.core.knowledge.models import Item, LinkKind, StoredLink
from app.kit.text import digest

_INVERSE: dict[LinkKind, LinkKind] = {"supersedes": "superseded_by", "superseded_by": "supersedes"}
JOINT_ADOPTIONS = 3
MAX_COMPANIONS = 20


def inverse(kind: LinkKind) -> LinkKind:
    """What the link is called on its other end."""
    return _INVERSE.get(kind, kind)


def to(first: Item, second: Item) -> StoredLink | None:
    return next((link for link in first.links if link["id"] == second.id), None)


def between(first: Item, second: Item) -> LinkKind | None:
    return link["kind"] if (link := to(first, second)) else None


def of_kind(item: Item, kind: LinkKind) -> list[str]:
    return [link["id"] for link in item.links if link["kind"] == kind]


def _wordings(*items: Item) -> str:
    return digest(sorted(map(history.wording, items)))[:12]


def is_current(first: Item, second: Item) -> bool:
    """Whether they are linked, and both still say what they said then."""
    link = to(first, second)
    return link is not None and link.get("judged") == _wordings(first, second)


def join(
    first: Item, second: Item, kind: LinkKind, *, learned: bool = False, is_judged: bool = True
) -> None:
    """Without `is_judged`, nobody has looked at their wordings since they were last linked."""
    earlier = to(first, second)
    judged = _wordings(first, second) if is_judged else earlier.get("judged", "") if earlier else ""
    for one, other, seen_as in ((first, second, kind), (second, first, inverse(kind))):
        link = StoredLink(id=other.id, kind=seen_as, learned=learned, judged=judged)
        if link not in one.links:
            one.links = [*(x for x in one.links if x["id"] != other.id), link]


def part(first: Item, second: Item) -> None:
    for one, other in ((first, second), (second, first)):
        one.links = [link for link in one.links if link["id"] != other.id]


def note_joint_adoption(adopted: Sequence[Item]) -> None:
    for first, second in combinations(sorted(adopted, key=lambda lesson: lesson.id), 2):
        if between(first, second) is None:
            together = first.companions.get(second.id, 0) + 1
            others = [item for item in first.companions.items() if item[0] != second.id]
            first.companions = dict([*others[-MAX_COMPANIONS:], (second.id, together)])
            if together >= JOINT_ADOPTIONS:
                join(first, second, "goes_with", learned=True)
