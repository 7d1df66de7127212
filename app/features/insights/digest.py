"""Tells the team what needs a person: reviews, harm, mistakes that came back, learning that has stopped."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

import sqlalchemy as sa
import structlog
from sqlalchemy.orm import Session

from app.adapters.llm.errors import without_quotes
from app.adapters.notifier import Notifier
from app.core.knowledge import repository
from app.core.knowledge.models import Event, Item
from app.core.providers.llms import Llms
from app.core.workspaces.actor import Actor, background_actor
from app.features.insights import mistakes
from app.features.insights.schemas import Mistake
from app.features.learning import service as reflections
from app.kit.clock import now
from app.kit.database import properties
from app.kit.database.engine import Database
from app.kit.jobs.models import Job
from app.kit.text import one_line, shorten
from app.search.searcher import Searcher

log = structlog.get_logger()

MAX_NAMED = 5
MAX_FREQUENT = 3
FIRST_DIGEST_COVERS = timedelta(days=30)
_WORDS = {
    "en": {
        "stopped": "Learning has stopped. {}",
        "harm": "Withdrawn, since conversations go worse with them: {}",
        "review": "New for review: {}",
        "frequent": "The most frequent mistakes, by people:",
        "again": "Came back after their fix:",
        "open": "not fixed yet",
        "unproven": "its fix is on, and not seen to work yet",
        "fixed": "fixed",
        "not_served": "the fix was not served",
        "not_followed": "the fix was served, and not followed",
    },
    "zh": {
        "stopped": "学习已停止。{}",
        "harm": "因使对话变差而被撤下：{} 条",
        "review": "新增待审核：{} 条",
        "frequent": "最常见的错误（按人数）：",
        "again": "修正之后再次出现：",
        "open": "尚未修正",
        "unproven": "修正已生效，尚未证实",
        "fixed": "已修正",
        "not_served": "修正没有送达",
        "not_followed": "修正已送达，但没有被遵循",
    },
}
# Chat tools would read these as a mention or a link.
_MARKUP = str.maketrans("<>@[]", "＜＞＠［］")


def _newly_queued(
    session: Session, actor: Actor, since: datetime, until: datetime
) -> Sequence[Item]:
    entered = sa.exists().where(
        Event.item_id == Item.id,
        Event.created_at > since,
        Event.created_at <= until,
        (Event.action == "created")
        | repository.mentions(Event.before, '"in_review"')
        | repository.mentions(Event.before, '"verdict"'),
    )
    waiting = repository.for_review(actor)
    return session.scalars(waiting.where(entered).order_by(Item.id.desc())).all()


def _inert(text: str) -> str:
    return shorten(one_line(text), 100).translate(_MARKUP)


def _listing(heading: str, lessons: Sequence[Item]) -> list[str]:
    # What is confidential or for one user is counted, and never quoted.
    named = [_inert(lesson.problem) for lesson in lessons if not lesson.is_private][:MAX_NAMED]
    return [heading.format(len(lessons)), *(f"- {text}" for text in named)] if lessons else []


def _of_mistakes(heading: str, found: Sequence[Mistake], words: dict[str, str]) -> list[str]:
    named = (f"- {_inert(x.title)} ({x.people}, {words[x.why or x.status]})" for x in found)
    return [heading, *named] if found else []


@dataclass(frozen=True)
class Teller:
    db: Database
    searcher: Searcher
    llms: Llms
    notifier: Notifier
    language: Literal["en", "zh"]
    public_url: str | None

    def run(self, job: Job) -> None:
        """What could not be sent is told with the next digest."""
        fact, words = f"digest:{job.workspace_id}", _WORDS[self.language]
        # Under the lock, so that no change from before this moment is still to be committed.
        with self.db.write(job.workspace_id) as session:
            actor, at = background_actor(session, job.workspace_id, "digest"), now()
            told = json.loads(properties.get(session, fact) or "{}")
            since = datetime.fromisoformat(told["at"]) if told else at - FIRST_DIGEST_COVERS
            queued = _newly_queued(session, actor, since, at)
            stopped = reflections.why_stopped(session, actor, self.llms)
        # A stop is told once a day.
        stopped = stopped and without_quotes(stopped)
        stop = stopped and f"{at.date()} {stopped}"
        lines = [words["stopped"].format(stopped)] if stop and stop != told.get("stop") else []
        lines += _listing(words["harm"], [x for x in queued if x.verdict == "harms"])
        lines += _listing(words["review"], [x for x in queued if x.verdict != "harms"])
        found = mistakes.most_frequent(self.db, self.searcher, actor, at - FIRST_DIGEST_COVERS)
        # Each is told once for each of its fixes.
        again = {f"{min(x.experiences)} {x.fixed_at}": x for x in found if x.status == "came_back"}
        news = [x for key, x in again.items() if key not in told.get("again", ())]
        lines += _of_mistakes(words["again"], news, words)
        if not lines:
            return
        lines += _of_mistakes(
            words["frequent"], [x for x in found if x.people > 1][:MAX_FREQUENT], words
        )
        lines += [f"{self.public_url}/console/review"] if self.public_url else []
        title = f"Hindsight Store: {actor.workspace.translate(_MARKUP)}"
        if not self.notifier.send(title, "\n".join(lines)):
            log.warning("digest_not_sent", advice="Check HINDSIGHT_NOTIFY_URL.")
            return
        told = {"at": at.isoformat(), "stop": stop or told.get("stop"), "again": list(again)}
        with self.db.write(None) as session:
            properties.put(session, fact, json.dumps(told))
