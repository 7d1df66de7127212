from sqlalchemy.orm import Mapped, mapped_column

from app.adapters.llm.provider import Provider
from app.kit.database.columns import JSON, Base, Created, Id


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
