"""Whom an item is for, and whether it holds for them. No database here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from app.core.knowledge import links, steps
from app.core.knowledge.models import Item
from app.core.knowledge.steps import NO_PROMPT, SystemPrompt
from app.core.workspaces.actor import Actor
from app.kit.errors import Invalid
from app.kit.text import digest

FIELDS = ("domain", "only_for", "for_user")
# Gives the item with an id, if there is one.
Lookup = Callable[[str], Item | None]


def end_user(name: str | None) -> str | None:
    """What is kept of the caller's name for a user, which may be a mail address."""
    return digest("end user", name) if name else None


def require_app(item: Item) -> None:
    """Two apps may have the same name for different people."""
    if item.for_user and not item.only_for:
        raise Invalid(
            "What is for one user must be for one app.", "Name that user's app.", field="only_for"
        )


@dataclass(frozen=True)
class Audience:
    # None gets only what is for all apps.
    app: str | None = None
    # Besides the general layer. None is every domain, as for a request that names none.
    domains: Sequence[str] | None = None
    # From `end_user`.
    user: str | None = None
    # By which the step of the app's workflow is known.
    prompt: SystemPrompt = NO_PROMPT

    @classmethod
    def of(
        cls,
        actor: Actor,
        domain: str | None = None,
        user: str | None = None,
        prompt: SystemPrompt = NO_PROMPT,
    ) -> "Audience":
        """Of a request with this key."""
        return cls(actor.name, [domain] if domain else actor.domains or None, user, prompt)

    @classmethod
    def recorded(
        cls,
        app: str | None,
        domain: str | None,
        user: str | None = None,
        prompt: SystemPrompt = NO_PROMPT,
    ) -> "Audience":
        """Of a run or a call in the record, whose key is not at hand."""
        return cls(app, [domain] if domain else None, user, prompt)

    @classmethod
    def of_item(cls, item: Item) -> "Audience":
        """What reaches this one reaches everyone who gets the item, on some step."""
        return cls(item.only_for, [item.domain] if item.domain else [], item.for_user)


def reaches(item: Item, audience: Audience) -> bool:
    return (
        item.only_for in (None, audience.app)
        and item.for_user in (None, audience.user)
        and (audience.domains is None or item.domain in (None, *audience.domains))
        and steps.admits(item.step, audience.prompt)
    )


def covers(first: Item, second: Item) -> bool:
    """Whether everybody who gets the second gets the first."""
    return reaches(first, Audience.of_item(second)) and steps.covers(first.step, second.step)


def overlap(first: Item, second: Item) -> bool:
    """Whether anybody is in the audience of both."""
    pairs = ((getattr(first, name), getattr(second, name)) for name in FIELDS)
    shared = all(ours is None or theirs in (None, ours) for ours, theirs in pairs)
    return shared and steps.overlap(first.step, second.step)


def is_on(item: Item, audience: Audience, at: datetime) -> bool:
    is_held = item.confidential or item.has_expired(at)
    return item.status == "active" and not is_held and reaches(item, audience)


def replacements(item: Item, audience: Audience, at: datetime, lookup: Lookup) -> list[Item]:
    """The items that replace it and are on, whether or not they are replaced in their turn."""
    linked = filter(None, map(lookup, links.of_kind(item, "superseded_by")))
    # An imported link may name an item of another workspace.
    return [x for x in linked if x.workspace_id == item.workspace_id and is_on(x, audience, at)]


def holds(item: Item, audience: Audience, at: datetime, lookup: Lookup) -> bool:
    """Whether it may be served: it is on, and nothing that replaces it is."""
    return is_on(item, audience, at) and not replacements(item, audience, at, lookup)
