"""Finds conversations by their words, with SQLite's FTS5 or PostgreSQL's text search.

Neither splits Chinese, and both keep a deleted word in their files. So the words are split here,
and the index gets only their checksums. The index itself is made by the migration.
"""

from collections.abc import Iterable
from zlib import crc32

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import TSQUERY
from sqlalchemy.orm import Mapped, Session, mapped_column, relationship

from app.core.record.models import Conversation, Message
from app.kit.database.columns import Base, child_of
from app.kit.database.migrations import FULL_TEXT_INDEX
from app.kit.priority import yielding
from app.kit.terms import search_terms

# A row is indexed anew whenever it grows, so a long conversation gets several.
WORDS_A_ROW = 1000
# A word that each of those rows has. No checksum is spelled so.
SPLIT = "split"
# Once a message has some of the words, so much more is read for one that has more.
CHARS_READ_ON = 20_000
TERMS_RANKED_BY = 10


class ConversationWords(Base):
    __tablename__ = "conversation_words"

    # FTS5 knows a row by a number.
    id: Mapped[int] = mapped_column(
        sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True
    )
    conversation_id: Mapped[str] = child_of("conversations", index=True)
    words: Mapped[str]

    # Tells the session to insert a conversation before its words.
    conversation: Mapped[Conversation] = relationship()


_LAST_ROW = (
    sa.select(ConversationWords)
    .filter_by(conversation_id=sa.bindparam("id"))
    .order_by(ConversationWords.id.desc())
    .limit(1)
)


def _checksums(terms: Iterable[str]) -> list[str]:
    return [f"{crc32(term.encode()):x}" for term in terms]


def words_in(messages: Iterable[Message]) -> list[str]:
    texts = (text for x in messages for text in (x.tool, x.arguments, x.text) if text)
    return _checksums(term for text in texts for term in search_terms(text, for_index=True))


def add(
    session: Session, conversation: Conversation, messages: Iterable[Message], *, are_all: bool
) -> None:
    """`are_all` says that the conversation has no words yet."""
    last = None if are_all else session.scalar(_LAST_ROW, {"id": conversation.id})
    words = list(dict.fromkeys([*(last.words.split() if last else ()), *words_in(messages)]))
    mark = [SPLIT] if len(words) > WORDS_A_ROW else []
    first, *more = (
        " ".join(dict.fromkeys(words[at : at + WORDS_A_ROW] + mark))
        for at in range(0, len(words) or 1, WORDS_A_ROW)
    )
    if last:
        last.words = first
    for text in more if last else [first, *more]:
        session.add(ConversationWords(conversation_id=conversation.id, words=text))


def remove(session: Session, conversation_id: str) -> bool:
    """Whether it had any words."""
    theirs = sa.delete(ConversationWords).filter_by(conversation_id=conversation_id)
    return bool(session.scalars(theirs.returning(ConversationWords.id)).all())


def reindex(session: Session, conversation: Conversation) -> None:
    remove(session, conversation.id)
    query = sa.select(Message).filter_by(conversation_id=conversation.id).order_by(Message.position)
    add(session, conversation, session.scalars(query).all(), are_all=True)


def holding(session: Session, text: str) -> sa.ColumnElement[bool]:
    """The condition that a conversation has every word of the text."""
    if not (words := list(dict.fromkeys(_checksums(search_terms(text))))):
        return sa.false()
    in_one_row = _with_row_of(session, words)
    if len(words) == 1:
        return Conversation.id.in_(in_one_row)
    across = sa.intersect(*(_with_row_of(session, [word, SPLIT]) for word in words)).subquery()
    return Conversation.id.in_(sa.union_all(in_one_row, sa.select(across)))


def _with_row_of(session: Session, words: list[str]) -> sa.Select[str]:
    rows = sa.select(ConversationWords.conversation_id)
    if session.get_bind().dialect.name == "sqlite":
        index = sa.table(FULL_TEXT_INDEX, sa.column("rowid"), sa.column(FULL_TEXT_INDEX))
        found = sa.select(index.c.rowid).where(
            index.c[FULL_TEXT_INDEX].op("MATCH")(" ".join(words))
        )
        return rows.where(ConversationWords.id.in_(found))
    space = sa.literal_column("' '", sa.Text)
    vector = sa.func.array_to_tsvector(sa.func.string_to_array(ConversationWords.words, space))
    # The planner takes parsing a row for cheap, and would skip the index if it knew that a word
    # is common or that one page is enough. The subquery hides the first, and the CTE the second.
    wanted = sa.select(sa.cast(" & ".join(words), TSQUERY)).scalar_subquery()
    matches = rows.where(vector.op("@@")(wanted)).cte().prefix_with("MATERIALIZED")
    return sa.select(matches.c.conversation_id)


def best_message(session: Session, conversation_id: str, text: str) -> tuple[str, str] | None:
    """The run and the words of the message that has most of the text's words.

    The index knows no messages. So the database puts the likely ones first, and those are read.
    """
    if not (terms := search_terms(text)):
        return None
    tool, arguments = (sa.func.coalesce(x + " ", "") for x in (Message.tool, Message.arguments))
    said = tool + arguments + Message.text
    held = (sa.case((said.icontains(x), 1), else_=0) for x in terms[:TERMS_RANKED_BY])
    query = sa.select(Message.run_id, said).where(
        Message.conversation_id == conversation_id, Message.text.is_not(None)
    )
    query = query.order_by(
        sum(held, sa.literal(0)).desc(), Message.tool.is_not(None), Message.position
    )
    best, most, read = None, 0, 0
    with session.execute(query.execution_options(yield_per=20)) as rows:
        for run_id, words in yielding(rows):
            count = len(set(terms).intersection(search_terms(words, for_index=True)))
            if count > most:
                best, most = (run_id, words), count
            read += len(words) if best else 0
            if most == len(terms) or read > CHARS_READ_ON:
                break
    return best


def forget_deleted(session: Session) -> None:
    """FTS5 only marks what is deleted, until its segments are merged."""
    if session.get_bind().dialect.name == "sqlite":
        name = FULL_TEXT_INDEX
        session.execute(sa.text(f"INSERT INTO {name}({name}) VALUES ('optimize')"))
