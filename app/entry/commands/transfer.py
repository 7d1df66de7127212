"""Moves lessons, or the whole store, in and out. All work beside a running service but restore."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from tqdm import tqdm

from app.core.workspaces import keys
from app.core.workspaces.repository import ensure_workspace
from app.entry.commands.options import Encoding, Workspace
from app.entry.wiring.runtime import open_database, open_llms, own_data_folder
from app.entry.wiring.tables import metadata
from app.features.learning import past
from app.features.record import importing as conversations
from app.features.transfer import backup as whole_store
from app.features.transfer import exporting, importing
from app.features.transfer.report import FileReport, ImportReport
from app.kit.database.engine import STORE_LOCK
from app.kit.settings import Settings
from app.kit.text import fold

_FORMATS: dict[str, exporting.FileFormat] = {".csv": "csv", ".md": "md"}


def export(
    file: Annotated[
        Path | None, typer.Argument(help="A .jsonl, .csv or .md file. Default: standard output.")
    ] = None,
    workspace: Workspace = keys.DEFAULT_WORKSPACE,
    format: Annotated[
        exporting.FileFormat | None, typer.Option(help="Default: by the file's name.")
    ] = None,
    language: Annotated[exporting.Language, typer.Option(help="Of the headers.")] = "en",
) -> None:
    """Write a workspace's lessons to a file."""
    format = format or _FORMATS.get(file.suffix.lower() if file else "", "jsonl")
    with open_database(Settings()) as db, ExitStack() as stack:
        actor = keys.operator_in(db, workspace)
        output = stack.enter_context(file.open("wb")) if file else sys.stdout.buffer
        bar = stack.enter_context(tqdm(unit=" lessons", disable=None))
        for text, count in exporting.export(db, actor, format, language):
            output.write(text.encode())
            bar.update(count)


def import_(
    file: Path,
    workspace: Workspace = keys.DEFAULT_WORKSPACE,
    encoding: Encoding = "utf-8-sig",
    update: Annotated[bool, typer.Option(help="Change the items whose id a row has.")] = False,
) -> None:
    """Read lessons from CSV, xlsx or JSON. The service indexes them, now or at its next start."""
    report = ImportReport()
    with open_database(Settings()) as db, file.open("rb") as stream:
        with db.write(STORE_LOCK) as session:
            ensure_workspace(session, fold(workspace))
        try:
            with tqdm(unit=" lessons", disable=None) as bar:
                for ids in importing.import_file(
                    db, keys.operator_in(db, workspace), stream, encoding, report, update=update
                ):
                    bar.update(len(ids))
        finally:
            _print(report)
            if update:
                print(f"{report.updated} changed.")
    raise typer.Exit(int(report.failed > 0))


def _print(report: FileReport) -> None:
    for row in (*report.rows, *report.warnings):
        print(f"Line {row.line}: {row.result}. {row.message}")
    for name, items in report:
        if name not in ("rows", "warnings") and items and isinstance(items, list | dict):
            print(f"{name.replace('_', ' ').capitalize()}: {', '.join(items)}")
    print(f"{report.imported} imported, {report.duplicates} duplicates, {report.failed} failed.")


def import_conversations(
    file: Path,
    workspace: Workspace = keys.DEFAULT_WORKSPACE,
    encoding: Encoding = "utf-8-sig",
    app: Annotated[str | None, typer.Option(help="The name of the app's key.")] = None,
    domain: str | None = None,
    trusted: Annotated[bool, typer.Option(help="Only staff used that app.")] = False,
) -> None:
    """Read past conversations from JSONL, CSV or xlsx. No model is called."""
    options = conversations.ImportOptions(
        app=app, domain=domain, trusted=trusted, encoding=encoding
    )
    report = conversations.ConversationReport()
    with open_database(Settings()) as db, file.open("rb") as stream:
        actor = keys.operator_in(db, workspace)
        with tqdm(unit=" conversations", disable=None) as bar:
            for count in conversations.import_file(db, actor, stream, options, report):
                bar.update(count)
        _print(report)
        print(_cost(past.state(db, actor)), "`hindsight-store learn` starts that.")
    raise typer.Exit(int(report.failed > 0))


def _cost(left: past.PastLearning) -> str:
    return f"Learning from {left.to_read:,} imported messages takes about {left.estimated_tokens:,} tokens."


def learn(
    workspace: Workspace = keys.DEFAULT_WORKSPACE,
    yes: Annotated[bool, typer.Option("--yes", help="Don't ask.")] = False,
) -> None:
    """Have the service read the imported conversations for corrections. It tells the cost first."""
    settings = Settings()
    with open_database(settings) as db, open_llms(db, settings) as llms:
        actor = keys.operator_in(db, workspace)
        print(_cost(left := past.state(db, actor)))
        if left.to_read and (yes or typer.confirm("Start?")):
            past.start(db, llms, actor)
            print("The service does it behind its live work.")


def backup(file: Path) -> None:
    """Write the whole store to one file: every workspace, key, job and log."""
    with open_database(Settings()) as db, tqdm(unit=" rows", disable=None) as bar:
        for count in whole_store.write(db, metadata, file):
            bar.update(count)
        with db.engine.connect() as connection:
            warning = whole_store.keys_held(connection)
    print(*filter(None, [f"Saved to {file}.", warning]))


def restore(file: Path) -> None:
    """Fill an empty store from a backup of this or any earlier version. The index rebuilds at the next start."""
    settings = Settings()
    with (
        own_data_folder(settings),
        open_database(settings) as db,
        tqdm(unit=" rows", disable=None) as bar,
    ):
        for count in whole_store.restore(db, metadata, file):
            bar.update(count)
    print("Restored.")
