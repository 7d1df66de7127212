"""Links between lessons. Each is kept on both of its ends. No database here."""

from collections.abc import Sequence
from itertools import combinations

from app.core.lessons.models import Lesson, LinkKind

_INVERSE: dict[LinkKind, LinkKind] = {"supersedes": "superseded_by", "superseded_by": "supersedes"}
JOINT_ADOPTIONS = 3
MAX_COMPANIONS = 20


def between(first: Lesson, second: Lesson) -> LinkKind | None:
    return next((link["kind"] for link in first.links if link["id"] == second.id), None)


def of_kind(lesson: Lesson, kind: LinkKind) -> list[str]:
    return [link["id"] for link in lesson.links if link["kind"] == kind]


def join(first: Lesson, second: Lesson, kind: LinkKind, *, learned: bool = False) -> None:
    for one, other, seen_as in ((first, second, kind), (second, first, _INVERSE.get(kind, kind))):
        kept = [link for link in one.links if link["id"] != other.id]
        one.links = [*kept, {"id": other.id, "kind": seen_as, "learned": learned}]


def part(first: Lesson, second: Lesson) -> None:
    for one, other in ((first, second), (second, first)):
        one.links = [link for link in one.links if link["id"] != other.id]


def note_joint_adoption(adopted: Sequence[Lesson]) -> None:
    for first, second in combinations(sorted(adopted, key=lambda lesson: lesson.id), 2):
        if between(first, second) is None:
            together = first.companions.get(second.id, 0) + 1
            others = [item for item in first.companions.items() if item[0] != second.id]
            first.companions = dict([*others[-MAX_COMPANIONS:], (second.id, together)])
            if together >= JOINT_ADOPTIONS:
                join(first, second, "goes_with", learned=True)
