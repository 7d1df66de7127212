"""Checks each part that the service depends on, and says how to mend it."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from typing import Annotated

import sqlalchemy as sa
import typer
from sqlalchemy.exc import DatabaseError

from app.adapters.embeddings.embedder import open_embedder
from app.adapters.embeddings.interface import EmbeddingsUnavailable
from app.adapters.index.interface import IndexUnavailable
from app.adapters.llm.client import Client
from app.adapters.llm.errors import NOT_CONFIGURED, LlmError
from app.adapters.llm.provider import Provider
from app.adapters.notifier import Notifier
from app.core.knowledge.models import Item
from app.core.providers.asking import Prompt
from app.core.providers.llms import Llms
from app.core.workspaces.models import DifyConnection
from app.core.workspaces.rules import Rules
from app.entry.dify import connections
from app.entry.exam.episodes import Result
from app.entry.exam.report import Report, cost, outcome_of
from app.entry.exam.running import Exam
from app.entry.wiring.runtime import open_database, open_index_store, open_llms, own_data_folder
from app.features.providers import checking
from app.kit.database.engine import Database
from app.kit.errors import Conflict
from app.kit.settings import Settings
from app.search import generations

# The mark ("ok", "off", "warn" or "FAIL"), the part, and what was found.
Finding = tuple[str, str, str]
WithExam = Annotated[
    bool, typer.Option("--exam", help="Instead, see how well the LLM learns. It costs tokens.")
]

PROMPT_AROUND_A_TRACE = 2000
_SECRET_WORDS = ("walnut", "lantern", "pebble")


def _index(db: Database, settings: Settings) -> Finding:
    with db.read() as session:
        lessons = session.scalar(sa.select(sa.func.count()).where(Item.status != "deleted"))
        recipe = generations.serving_recipe(session) or generations.wanted_recipe(
            session, settings.embedding_base_url, settings.embedding_model
        )
    try:
        with ExitStack() as stack:
            if not settings.qdrant_url:
                stack.enter_context(own_data_folder(settings))
            index = open_index_store(db, settings).open(recipe.keywords_name)
            stack.callback(index.close)
            held = index.count()
    except Conflict:
        return "ok", "index", "The running service has it open; its /readyz says how it is."
    except IndexUnavailable as error:
        return "FAIL", "index", str(error)
    rest = "" if held == lessons else " The service indexes the rest by itself."
    return "ok", "index", f"It holds {held} of {lessons} lessons.{rest}"


def _embeddings(settings: Settings) -> Finding:
    embedder = open_embedder(settings, settings.embedding_model)
    embedder.wait_until_loaded()
    try:
        return (
            "ok",
            "embeddings",
            f"{embedder.model}, {embedder.embed(['test']).shape[1]} dimensions.",
        )
    except EmbeddingsUnavailable as error:
        return "FAIL", "embeddings", str(error)


def _context(llm: Client, seconds: float) -> Finding:
    """Whether a prompt as long as a reflection's arrives whole. Ollama cuts it in silence."""
    tokens = min(llm.prompt_tokens or 10**9, Rules().trace_token_budget + PROMPT_AROUND_A_TRACE)
    # Each "so" is one token, here and in our estimate.
    filler = "so " * (tokens // 2 - 60)
    marked = [f"The secret word number {n} is {word}." for n, word in enumerate(_SECRET_WORDS, 1)]
    prompt = f"{filler[:60]}{f' {filler}'.join(marked)} Repeat the three secret words."
    try:
        text = llm.send(Prompt("Be brief.", prompt).request(as_json=False), seconds).text
    except LlmError as error:
        trouble = str(error)
    else:
        if all(word in text.lower() for word in _SECRET_WORDS):
            return "ok", "context", f"{llm.model} read a prompt of {tokens:,} tokens whole."
        trouble = "It missed a part: the prompt was cut, or the model is weak."
    return (
        "FAIL" if llm.prompt_tokens else "warn",
        "context",
        f"{llm.model} was given {tokens:,} tokens. {trouble} "
        "Set HINDSIGHT_LLM_CONTEXT_TOKENS to the size that its server really allows.",
    )


def _llms(llms: Llms, settings: Settings) -> Iterator[Finding]:
    if not llms:
        yield "off", "LLM", NOT_CONFIGURED
    for llm in {llm.model: llm for llm in llms.values()}.values():
        try:
            seconds = checking.try_model(llm, as_store_model=True)
            yield "ok", "LLM", f"{llm.model} answered in {seconds:.1f} s."
            if llm.model == llms["reflector"].model:
                yield _context(llm, settings.llm_timeout_seconds)
        except LlmError as error:
            yield "FAIL", "LLM", f"{llm.model}: {error}"


def _provider(llms: Llms, provider: Provider) -> Finding:
    """It lists the provider's models, which costs no tokens."""
    found = checking.check(llms, provider, None, as_store_model=False)
    mark, text = "ok", found.message
    if not found.ok:
        mark = "warn" if found.message is checking.NO_LIST else "FAIL"
    elif missing := set(provider.models) - set(found.models):
        mark, text = "warn", f"It does not list {', '.join(sorted(missing))}."
    return mark, "gateway", f"{provider.name}: {text}"


def _dify(db: Database) -> Iterator[Finding]:
    with db.read() as session:
        connected = session.scalars(sa.select(DifyConnection)).all()
    if not connected:
        yield "off", "Dify", "No ratings are pulled. Connect an app with POST /dify/connections."
    for connection in connected:
        trouble = connections.trouble_with(connection)
        yield "FAIL" if trouble else "ok", "Dify", f"{connection.name}: {trouble or 'It answers.'}"


def _findings(settings: Settings) -> Iterator[Finding]:
    with ExitStack() as stack:
        db: Database | None
        try:
            db = stack.enter_context(open_database(settings))
            yield "ok", "database", f"{db.engine.url.render_as_string()} is up to date."
            yield _index(db, settings)
            yield from _dify(db)
        except (DatabaseError, OSError) as error:
            db, cause = None, str(getattr(error, "orig", error)).splitlines()[0]
            yield (
                "FAIL",
                "database",
                f"{cause}. Check HINDSIGHT_DATABASE_URL and HINDSIGHT_DATA_DIR.",
            )
        yield _embeddings(settings)
        llms = stack.enter_context(open_llms(db, settings))
        yield from _llms(llms, settings)
        yield from (_provider(llms, provider) for provider in llms.providers.all)
    if settings.notify_url and Notifier(settings.notify_url).is_understood:
        yield "ok", "notices", "Apprise knows each address. Nothing was sent."
    elif settings.notify_url:
        yield "FAIL", "notices", "Apprise does not know an address in HINDSIGHT_NOTIFY_URL."


def print_exam(results: Iterable[Result]) -> bool:
    """Each result as it comes, and then the report. Returns whether the model passed."""
    report = Report()
    for result in results:
        report.results.append(result)
        mark, progress = (
            "ok" if result.is_right else "miss",
            f"{len(report.results)}/{report.total}",
        )
        print(f"{mark:5}{progress:11}{result.episode.id}: {outcome_of(result)}", flush=True)
    print()
    for name, right, count in report.by_kind:
        print(f"{right} of {count}  {name}")
    print(f"\nIt took {report.tokens:,} tokens.\n{report.verdict}")
    return report.has_passed


def _examine(settings: Settings) -> bool:
    print(cost(), flush=True)
    if sys.stdin.isatty():
        typer.confirm("Start?", default=True, abort=True)
    with open_database(settings) as db, open_llms(db, settings) as llms:
        exam = Exam(llms, settings)
    print(f"Examining {exam.models}.\n", flush=True)
    with closing(exam.results()) as results:
        return print_exam(results)


def doctor(exam: WithExam = False) -> None:
    """Check the database, the index, embeddings, the LLM, the gateway's providers and Dify."""
    if exam:
        raise typer.Exit(int(not _examine(Settings())))
    failed = False
    for mark, part, text in _findings(Settings()):
        print(f"{mark:5}{part:11}{text}", flush=True)
        failed |= mark == "FAIL"
    raise typer.Exit(int(failed))
