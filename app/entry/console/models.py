from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from app.kit.database.columns import Base


class SignIn(Base):
    """The cookie holds a random token, never the key. Revoking the key ends its sign-ins."""

    __tablename__ = "sign_ins"

    token_hash: Mapped[str] = mapped_column(primary_key=True)
    key_hash: Mapped[str]
    # Set when the admin key has switched to another workspace.
    workspace: Mapped[str | None]
    expires_at: Mapped[datetime]
