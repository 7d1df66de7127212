"""The providers, and whose a response or a conversation is that one of them keeps."""

from sqlalchemy.orm import Mapped, mapped_column

from app.adapters.llm.provider import Provider
from app.kit.database.columns import JSON, Base, Created, Id, WorkspaceId


class StoredProvider(Base):
    """One that the operator added at run time. It serves every workspace."""

    __tablename__ = "providers"

    id: Mapped[Id]
    name: Mapped[str] = mapped_column(unique=True)
    base_url: Mapped[str]
    # Kept as it is, since it has to be sent. No route returns it.
    api_key: Mapped[str | None]
    models: Mapped[list[str]] = mapped_column(JSON)
    # The model that the store itself uses. At most one provider has it.
    store_model: Mapped[str | None]
    created_at: Mapped[Created]

    @property
    def provider(self) -> Provider:
        return Provider(self.name, self.base_url, self.api_key, tuple(self.models))


class StoredOwner(Base):
    __tablename__ = "owners"
    __table_args__ = ({"sqlite_with_rowid": False},)

    # A digest of the provider's id, which may be long.
    key: Mapped[str] = mapped_column(primary_key=True)
    workspace_id: Mapped[WorkspaceId]
    domain: Mapped[str | None]
    # The name of the provider that keeps it, if that is known.
    provider: Mapped[str | None]
