"""Puts a recorded question to the agent's model once more, with today's knowledge."""

from dataclasses import dataclass, replace

from app.adapters.llm.errors import LlmError
from app.core.knowledge.models import Item
from app.core.providers.llms import Llms
from app.core.record import addresses
from app.core.workspaces.actor import Actor
from app.features.evaluation import attempts
from app.features.evaluation.schemas import Moment
from app.features.evaluation.serving import block_of, served_at
from app.features.learning import teaching
from app.features.serving.service import Retriever
from app.kit.database.engine import Database
from app.kit.errors import Conflict, Unavailable


@dataclass(frozen=True)
class NewAnswer:
    run_id: str
    # What the model said, or the tool that it would call.
    step: str
    given: list[Item]


def ask(db: Database, llms: Llms, retriever: Retriever, actor: Actor, run_id: str) -> NewAnswer:
    """No user sees it, no tool is run, and only its tokens are recorded."""
    with db.read() as session:
        run = addresses.get_run(session, actor, run_id)
        trace, user = teaching.moment_of(session, actor, run), run.conversation.end_user
    if trace is None:
        raise Conflict("Its text is no longer kept.", "Ask in the app instead.")
    moment = Moment(
        kind="question", request="", trace=trace.to_json(), app=run.served_app, domain=run.domain
    )
    try:
        given = served_at(retriever, actor, moment, user)
        moment.trace = replace(trace, steps=trace.steps[:-1]).to_json()
        replayer = attempts.Replayer(db, llms, actor, None, temperature=0)
        enforced = [item for item in given if item.enforced and run.by_gateway]
        tried = replayer.attempt(moment, block_of(given, moment), enforced=enforced)
        return NewAnswer(run.id, tried.step, given)
    except LlmError as error:
        raise Unavailable("The model gave no answer.", error.args[0]) from None
