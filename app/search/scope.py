"""Which lessons a search may return, as an index filter and as a test of the lesson itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

from app.adapters.index.interface import Filter
from app.core.knowledge import steps
from app.core.knowledge.audience import Audience
from app.core.knowledge.models import Item
from app.core.knowledge.steps import NO_PROMPT, SystemPrompt
from app.kit.clock import now

ALL_STATUSES = ("active", "pending", "archived", "rejected")
ALL_USERS = "*"


def _partition(workspace_id: int, kind: str, status: str, app: str | None, user: str | None) -> str:
    """Every search names them all, and an index checks one condition sooner than several."""
    shared = f"{workspace_id}:{kind}:{status}" + (f":{app}" if app else "")
    return f"user:{user}:{shared}" if user else shared


def _layer(domain: str | None) -> str:
    return f"domain:{domain}" if domain else "general"


def filter_fields(item: Item) -> dict[str, str | list[str]]:
    """What the index stores beside a lesson's vector, for `Scope.as_filter` to match."""
    partition = partial(_partition, item.workspace_id, item.kind, item.status, item.only_for)
    user = item.for_user
    return {
        "partition": [partition(user), partition(ALL_USERS)] if user else partition(None),
        "scene": item.scene,
        "domain": _layer(item.domain),
    }


@dataclass(frozen=True)
class Scope:
    kind: str = "lesson"
    statuses: Sequence[str] = ("active",)
    scene: str | None = None
    # None looks in every layer; within the list, None is the general layer.
    domains: Sequence[str | None] | None = None
    # A test that the index can't make. It is put to more candidates than usual.
    accepts: Callable[[Item], bool] | None = None
    # Besides what is for all apps, what is only for these.
    apps: Sequence[str] = ()
    # Besides what is for all users, what those apps have for this one, or for `ALL_USERS`.
    user: str | None = None
    # Of the call, for examples that are for one step. The index can't test it.
    prompt: SystemPrompt = NO_PROMPT

    @classmethod
    def of(cls, audience: Audience) -> "Scope":
        """The lessons that are on for it."""
        domains = None if audience.domains is None else [*audience.domains, None]
        apps = [audience.app] if audience.app else []
        return cls(domains=domains, apps=apps, user=audience.user, prompt=audience.prompt)

    def of_kind(self, kind: str) -> "Scope":
        return replace(self, kind=kind)

    def as_filter(self, workspace_id: int) -> Filter:
        users = dict.fromkeys([None, self.user])
        owners = [(None, None), *product(self.apps, users)]
        where = {
            "partition": [
                _partition(workspace_id, self.kind, status, *owner)
                for status, owner in product(self.statuses, owners)
            ]
        }
        if self.scene:
            where["scene"] = [self.scene]
        if self.domains:
            where["domain"] = [_layer(domain) for domain in self.domains]
        return where

    def admits(self, workspace_id: int, item: Item) -> bool:
        # A job holds an expired lesson for review within minutes. It counts as held at once.
        has_expired = item.expires_at and item.has_expired(now())
        is_held = item.status == "active" and (has_expired or item.confidential)
        return (
            item.workspace_id == workspace_id
            and item.kind == self.kind
            and ("pending" if is_held else item.status) in self.statuses
            and item.only_for in (None, *self.apps)
            and (not item.for_user or self.user in (item.for_user, ALL_USERS))
            and self.scene in (None, item.scene)
            and (not self.domains or item.domain in self.domains)
            and steps.admits(item.step, self.prompt)
            and (not self.accepts or self.accepts(item))
        )
