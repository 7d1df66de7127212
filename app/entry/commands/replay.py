"""Replays the cases for a team's CI, in this machine's store or one at an address."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated
from xml.etree import ElementTree

import httpx2
import typer
from pydantic import ValidationError
from sqlalchemy.exc import SQLAlchemyError
from tqdm import tqdm

from app.core.providers.llms import Llms
from app.core.workspaces import keys
from app.core.workspaces.actor import Actor
from app.entry.wiring.runtime import open_database, open_llms, open_runtime
from app.entry.wiring.tasks import tasks_for
from app.features.evaluation import replays
from app.features.evaluation.schemas import ReplayedCase, ReplayOut, ReplayRequest
from app.kit.database.engine import Database
from app.kit.errors import Conflict, Invalid, Problem, Unavailable
from app.kit.inputs import fields_of, invalid
from app.kit.jobs.worker import Worker
from app.kit.settings import Settings
from app.kit.text import one_line, shorten

CALL_SECONDS = 60
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
PASSED, FAILED, CANNOT_TELL = 0, 1, 2
POLL_SECONDS = 0.5
# A store may restart during a replay, which then goes on.
MAX_MISSED_POLLS = 120


@dataclass(frozen=True)
class LocalStore:
    db: Database
    llms: Llms
    actor: Actor

    def start(self, request: ReplayRequest) -> ReplayOut:
        return replays.start(self.db, self.llms, self.actor, request)

    def get(self, id: str) -> ReplayOut:
        return replays.get(self.db, self.actor, id)

    def cancel(self, id: str) -> ReplayOut:
        return replays.cancel(self.db, self.actor, id)


@contextmanager
def local_store(workspace: str | None) -> Iterator[LocalStore]:
    """If a service has the data folder, it does the work. Otherwise this process does."""
    settings = Settings()
    with ExitStack() as stack:
        try:
            rt = stack.enter_context(open_runtime(settings))
        except Conflict:
            db = stack.enter_context(open_database(settings))
            llms = stack.enter_context(open_llms(db, settings))
        else:
            db, llms = rt.db, rt.llms
            worker = Worker(db, settings, {"replay": tasks_for(rt)["replay"]})
            worker.start()
            stack.callback(worker.stop)
        yield LocalStore(db, llms, keys.operator_in(db, workspace))


class RemoteStore:
    def __init__(self, url: str, key: str, workspace: str | None) -> None:
        self._url = url.rstrip("/").removesuffix("/v1")
        self._headers = {
            b"Authorization": f"Bearer {key.strip()}".encode(),
            b"X-Workspace": (workspace or "").encode(),
        }

    def _call(self, method: str, path: str, body: object = None) -> ReplayOut:
        try:
            reply = httpx2.request(
                method, self._url + path, json=body, headers=self._headers, timeout=CALL_SECONDS
            )
        except (httpx2.HTTPError, httpx2.InvalidURL):
            raise Unavailable(f"{self._url} can't be reached.", "Check --url.") from None
        if reply.is_success:
            with suppress(ValueError):
                return ReplayOut.model_validate_json(reply.content)
        detail = fields_of(reply.text).get("detail") or "Check that --url is a Hindsight Store."
        raise Unavailable(f"The store answered {reply.status_code}.", str(detail))

    def start(self, request: ReplayRequest) -> ReplayOut:
        return self._call("POST", "/replays", request.model_dump())

    def get(self, id: str) -> ReplayOut:
        return self._call("GET", f"/replays/{id}")

    def cancel(self, id: str) -> ReplayOut:
        return self._call("POST", f"/replays/{id}/cancel")


def title_of(case: ReplayedCase) -> str:
    return f"{shorten(one_line(case.request), 100)} [{case.case_id}]"


def details_of(case: ReplayedCase) -> list[str]:
    parts = {"Expected": case.expected, "Got": case.step, "Why": case.why}
    return [f"{name}: {text}" for name, text in parts.items() if text]


def write(replay: ReplayOut, path: Path) -> None:
    """A case that was not judged, or never had its turn, is an error."""
    counts = {
        "tests": replay.total,
        "failures": replay.failed,
        "errors": replay.total - replay.passed - replay.failed,
    }
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", {k: str(n) for k, n in counts.items()}, name="hindsight-store"
    )
    for case in replay.cases:
        test = ElementTree.SubElement(
            suite, "testcase", classname=case.model or "replay", name=title_of(case)
        )
        if case.result != "passed":
            kind = "failure" if case.result == "failed" else "error"
            why = case.why or ("" if case.result else replay.summary)
            ElementTree.SubElement(test, kind, message=why).text = "\n".join(details_of(case))
    text = ElementTree.tostring(root, "unicode")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f'<?xml version="1.0" encoding="UTF-8"?>\n{_NOT_IN_XML.sub("", text)}\n', "utf-8"
    )


def _wait(store: LocalStore | RemoteStore, latest: ReplayOut) -> ReplayOut:
    missed = 0
    with tqdm(total=latest.total, unit=" cases", disable=None) as bar:
        while not latest.finished_at:
            try:
                time.sleep(POLL_SECONDS)
                latest, missed = store.get(latest.id), 0
            except KeyboardInterrupt:
                latest = store.cancel(latest.id)
            except Problem:
                if (missed := missed + 1) > MAX_MISSED_POLLS:
                    raise
            bar.update(latest.done - bar.n)
    return latest


def _print(done: ReplayOut) -> None:
    for case in done.cases:
        if case.result in ("failed", "unjudged"):
            print(f"{case.result.upper()}  {title_of(case)}")
            for line in details_of(case):
                print("    " + line.replace("\n", "\n    "))
    print(done.summary, *([f"Model: {done.model}."] if done.model else []))
    if done.compared_with:
        print(f"Since the last live replay: {len(done.broke)} broke, {len(done.mended)} mended.")
    if done.not_needed:
        print(f"Not needed by this model: {', '.join(done.not_needed)}")


def _status(done: ReplayOut) -> int:
    if done.failed:
        return FAILED
    return PASSED if done.status == "done" and 0 < done.passed == done.total else CANNOT_TELL


def _text_of(file: Path) -> str:
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise Invalid(f"{file} is not UTF-8.", "Save it as UTF-8.") from None
    if not text.strip():
        raise Invalid(f"{file} is empty.", "Leave --system-prompt out to use each case's own.")
    return text


def replay(
    model: Annotated[str | None, typer.Option(help="Default: the one that each app uses.")] = None,
    provider: str | None = None,
    system_prompt: Annotated[
        Path | None, typer.Option(help="A file, in place of each case's own.")
    ] = None,
    knowledge: Annotated[
        bool, typer.Option(help="Without it, see what the model no longer needs.")
    ] = True,
    url: Annotated[
        str | None, typer.Option(help="A remote store. Default: this machine's.")
    ] = None,
    key: Annotated[
        str | None, typer.Option(envvar="HINDSIGHT_KEY", help="A reviewer's, for --url.")
    ] = None,
    workspace: Annotated[str | None, typer.Option(help="For the admin key.")] = None,
    junit: Annotated[Path | None, typer.Option(help="Write a JUnit report to this file.")] = None,
) -> None:
    """Replay every case. The exit status is 1 if one fails, and 2 if it can't tell."""
    try:
        rules = _text_of(system_prompt) if system_prompt else None
        request = ReplayRequest(
            model=model, provider=provider, system_prompt=rules, with_knowledge=knowledge
        )
        if url and not (key := key or Settings().admin_key):
            raise Invalid("--url needs a key.", "Set HINDSIGHT_KEY to a reviewer's.")
        opening = (
            nullcontext(RemoteStore(url, key, workspace)) if url and key else local_store(workspace)
        )
        with opening as store:
            begun = store.start(request)
            print(f"{begun.total} cases, about {begun.estimated_tokens:,} tokens.", flush=True)
            done = _wait(store, begun)
        _print(done)
        if junit:
            write(done, junit)
    except (Problem, ValidationError, SQLAlchemyError, OSError) as error:
        cause = invalid(error.errors()) if isinstance(error, ValidationError) else error
        print(getattr(cause, "orig", cause), file=sys.stderr)
        raise typer.Exit(CANNOT_TELL) from None
    raise typer.Exit(_status(done))
