"""That PostgreSQL finds words by its index. Parsing each row instead takes seconds in a large record."""

from contextlib import closing

import pytest
import sqlalchemy as sa

from app.core.record import full_text
from app.core.record.full_text import ConversationWords
from app.core.record.models import Conversation, Message
from app.core.workspaces.models import Workspace
from app.kit.clock import new_id
from app.kit.database.migrations import FULL_TEXT_INDEX
from tests.support.backups import database_of
from tests.support.service import POSTGRES_URL

pytestmark = [pytest.mark.database, pytest.mark.skipif(not POSTGRES_URL, reason="needs PostgreSQL")]


def fill(session, texts):
    workspace, ids = Workspace(name="large"), [new_id() for _ in texts]
    session.add(workspace)
    session.flush()
    session.execute(
        sa.insert(Conversation),
        [{"id": id, "workspace_id": workspace.id, "app": "a"} for id in ids],
    )
    words = (" ".join(full_text.words_in([Message(text=text)])) for text in texts)
    rows = [{"conversation_id": id, "words": x} for id, x in zip(ids, words, strict=True)]
    session.execute(sa.insert(ConversationWords), rows)
    # As autovacuum would have done.
    session.execute(sa.text(f"SELECT gin_clean_pending_list('{FULL_TEXT_INDEX}')"))
    session.execute(sa.text("ANALYZE"))


def test_a_first_page_uses_the_index_for_a_rare_word_and_for_one_in_every_row(own):
    with closing(database_of(own)) as db, db.write(None) as session:
        fill(session, ["parcel zeppelin", *(f"parcel order{n}" for n in range(20_000))])
        for text in ("zeppelin", "parcel", "parcel zeppelin"):
            found = sa.select(Conversation.id).where(full_text.holding(session, text))
            page = found.order_by(Conversation.id.desc()).limit(2).compile(db.engine)
            plan = session.connection().exec_driver_sql(f"EXPLAIN {page}", page.params).scalars()
            parsing = [step for step in plan if "array_to_tsvector" in step]
            assert parsing and not [step for step in parsing if "Filter:" in step], text
