"""Links between lessons. Each is kept on both of its ends. No database here."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, Literal

from app.experiences.models import Experience

# "distinct" records a reviewer's word that two lessons have nothing to do with each other.
Kind = Literal["goes_with", "supersedes", "superseded_by", "conflicts", "distinct"]
_INVERSE: dict[Kind, Kind] = {"supersedes": "superseded_by", "superseded_by": "supersedes"}
JOINT_ADOPTIONS = 3
MAX_COMPANIONS = 20


def between(first: Any, second: Any) -> Kind | None:
    return next((link["kind"] for link in first.links if link["id"] == second.id), None)


def of_kind(lesson: Any, kind: Kind) -> list[str]:
    return [link["id"] for link in lesson.links if link["kind"] == kind]


def join(first: Experience, second: Experience, kind: Kind, *, learned: bool = False) -> None:
    for one, other, seen_as in ((first, second, kind), (second, first, _INVERSE.get(kind, kind))):
        kept = [link for link in one.links if link["id"] != other.id]
        one.links = [*kept, {"id": other.id, "kind": seen_as, "learned": learned}]


def note_joint_adoption(adopted: Sequence[Experience]) -> None:
    for first, second in combinations(sorted(adopted, key=lambda lesson: lesson.id), 2):
        if between(first, second) is None:
            together = first.companions.get(second.id, 0) + 1
            others = [item for item in first.companions.items() if item[0] != second.id]
            first.companions = dict([*others[-MAX_COMPANIONS:], (second.id, together)])
            if together >= JOINT_ADOPTIONS:
                join(first, second, "goes_with", learned=True)
