"""Whose a response or a conversation is that a provider keeps.

All workspaces share the operator's account, so the provider would show it to any of them. A row
holds nobody's words, and stays through erasure and expiry, as the provider's copy does.
"""

from sqlalchemy.orm import Mapped, mapped_column

from app.kit.database.columns import Base, WorkspaceId


class StoredOwner(Base):
    __tablename__ = "owners"
    __table_args__ = ({"sqlite_with_rowid": False},)

    # A digest of the provider's id, which may be long.
    key: Mapped[str] = mapped_column(primary_key=True)
    workspace_id: Mapped[WorkspaceId]
    domain: Mapped[str | None]
    # The name of the provider that keeps it, if that is known.
    provider: Mapped[str | None]
