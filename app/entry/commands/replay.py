"""Replays the cases for a team's CI."""

import sys
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError
from sqlalchemy.exc import SQLAlchemyError
from tqdm import tqdm

from app.entry.commands import junit as report
from app.entry.commands.stores import LocalStore, RemoteStore, local_store
from app.features.trials.replay_schemas import ReplayOut, ReplayRequest
from app.kit.errors import Invalid, Problem
from app.kit.inputs import invalid
from app.kit.settings import Settings

PASSED, FAILED, CANNOT_TELL = 0, 1, 2
POLL_SECONDS = 0.5
# A store may restart during a replay, which then goes on.
MAX_MISSED_POLLS = 120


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
            print(f"{case.result.upper()}  {report.title_of(case)}")
            for line in report.details_of(case):
                print("    " + line.replace("\n", "\n    "))
    print(done.summary, *([f"Model: {done.model}."] if done.model else []))
    if done.compared_with:
        print(f"Since the replay before: {len(done.broke)} broke, {len(done.mended)} mended.")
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
    model: Annotated[str | None, typer.Option(help="Default: the one that each run had.")] = None,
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
            report.write(done, junit)
    except (Problem, ValidationError, SQLAlchemyError, OSError) as error:
        cause = invalid(error.errors()) if isinstance(error, ValidationError) else error
        print(getattr(cause, "orig", cause), file=sys.stderr)
        raise typer.Exit(CANNOT_TELL) from None
    raise typer.Exit(_status(done))
