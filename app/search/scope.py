"""Which lessons a search may return, as an index filter and as a test of the lesson itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product

from app.adapters.index.interface import Filter
from app.core.lessons.models import Lesson
from app.kit.clock import now

ALL_STATUSES = ("active", "pending", "archived", "rejected")


def _partition(workspace_id: int, kind: str, status: str, app: str | None) -> str:
    """Every search names them all, and an index checks one condition sooner than several."""
    return f"{workspace_id}:{kind}:{status}" + (f":{app}" if app else "")


def _layer(domain: str | None) -> str:
    return f"domain:{domain}" if domain else "general"


def filter_fields(lesson: Lesson) -> dict[str, str]:
    """What the index stores beside a lesson's vector, for `Scope.as_filter` to match."""
    return {
        "partition": _partition(lesson.workspace_id, lesson.kind, lesson.status, lesson.only_for),
        "scene": lesson.scene,
        "domain": _layer(lesson.domain),
    }


@dataclass(frozen=True)
class Scope:
    kind: str = "lesson"
    statuses: Sequence[str] = ("active",)
    scene: str | None = None
    # None looks in every layer; within the list, None is the general layer.
    domains: Sequence[str | None] | None = None
    # A test that the index can't make. It is put to more candidates than usual.
    accepts: Callable[[Lesson], bool] | None = None
    # Besides what is for all apps, what is only for these.
    apps: Sequence[str] = ()

    def of_kind(self, kind: str) -> "Scope":
        return replace(self, kind=kind)

    def as_filter(self, workspace_id: int) -> Filter:
        parts = product(self.statuses, [None, *self.apps])
        where = {"partition": [_partition(workspace_id, self.kind, *part) for part in parts]}
        if self.scene:
            where["scene"] = [self.scene]
        if self.domains:
            where["domain"] = [_layer(domain) for domain in self.domains]
        return where

    def admits(self, workspace_id: int, lesson: Lesson) -> bool:
        # A job holds an expired lesson for review within minutes. It counts as held at once.
        is_held = lesson.expires_at and lesson.status == "active" and lesson.has_expired(now())
        return (
            lesson.workspace_id == workspace_id
            and lesson.kind == self.kind
            and ("pending" if is_held else lesson.status) in self.statuses
            and lesson.only_for in (None, *self.apps)
            and self.scene in (None, lesson.scene)
            and (not self.domains or lesson.domain in self.domains)
            and (not self.accepts or self.accepts(lesson))
        )
