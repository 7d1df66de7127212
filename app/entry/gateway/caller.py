"""Who makes a call, and where in the record it belongs."""

from dataclasses import dataclass, field
from datetime import datetime

from app.core.runs import addresses
from app.core.runs.addresses import Address
from app.core.workspaces.actor import Actor
from app.kit.clock import new_id, now


@dataclass(frozen=True)
class Caller:
    actor: Actor
    user: str | None
    # As the caller gives them.
    run_id: str | None
    conversation_id: str | None
    domain: str | None
    asked_at: datetime = field(default_factory=now)

    @property
    def who(self) -> tuple[str | None, ...]:
        return self.actor.app_id, self.user, self.conversation_id

    @property
    def is_known(self) -> bool:
        return bool(self.user or self.conversation_id)

    def new_address(self) -> Address:
        """For a call that is linked to no other."""
        return Address(
            self.run_id or new_id(),
            self.conversation_id,
            addresses.end_user(self.user),
            self.domain,
            asked_at=self.asked_at,
            conversation_id=new_id(),
            by_gateway=True,
            may_refuse=False,
        )
