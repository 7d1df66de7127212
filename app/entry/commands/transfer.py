"""Moves lessons, or the whole store, in and out. All work beside a running service but restore."""

import json
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from tqdm import tqdm

from app.core.workspaces import keys
from app.core.workspaces.repository import ensure_workspace
from app.entry.commands.options import Encoding, Workspace
from app.entry.wiring.runtime import open_database, open_llms, own_data_folder
from app.entry.wiring.tables import metadata
from app.features.learning import past
from app.features.record import importing as conversations
from app.features.record import imports
from app.features.record.cells import DateOrder
from app.features.transfer import backup as whole_store
from app.features.transfer import exporting, importing
from app.features.transfer.reading import ItemOptions
from app.features.transfer.report import FilePreview, FileReport, ImportReport
from app.kit.database.engine import STORE_LOCK
from app.kit.errors import Invalid
from app.kit.paging import PageRequest
from app.kit.settings import Settings
from app.kit.text import fold, one_line

_FORMATS: dict[str, exporting.FileFormat] = {".csv": "csv", ".md": "md"}
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show how it is read, and store nothing.")]
Columns = Annotated[
    list[str] | None,
    typer.Option("--column", help="FIELD=COLUMN, such as question=Q. It can be repeated."),
]
Header = Annotated[bool, typer.Option(help="Without a header row, columns are 1, 2 and so on.")]
Sheet = Annotated[str | None, typer.Option(help="The sheet of a workbook.")]


def _pairs(given: list[str] | None) -> str:
    if wrong := [pair for pair in given or () if "=" not in pair]:
        raise Invalid(f"{wrong[0]} has no equals sign.", "Write it as in --column question=Q.")
    return json.dumps(dict(pair.split("=", 1) for pair in given or ()))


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
    dry_run: DryRun = False,
    columns: Columns = None,
    header: Header = True,
    sheet: Sheet = None,
) -> None:
    """Read lessons from CSV, xlsx or JSON. The service indexes them, now or at its next start."""
    report = ImportReport()
    options = ItemOptions(
        encoding=encoding,
        update=update,
        dry_run=dry_run,
        columns=_pairs(columns),
        header=header,
        sheet=sheet,
    )
    with open_database(Settings()) as db, file.open("rb") as stream:
        with db.write(STORE_LOCK) as session:
            ensure_workspace(session, fold(workspace))
        try:
            with tqdm(unit=" lessons", disable=None) as bar:
                for ids in importing.import_file(
                    db, keys.operator_in(db, workspace), stream, options, report
                ):
                    bar.update(len(ids))
        finally:
            if report.preview:
                for item in report.preview.items:
                    print(*(f"{name}: {text}" for name, text in item.items()), "", sep="\n")
                _end_preview(report, report.preview)
            _print(report)
            if update:
                print(f"{report.updated} changed.")
    raise typer.Exit(int(report.failed > 0))


def _end_preview(report: FileReport, preview: FilePreview) -> NoReturn:
    print(f"Format: {preview.format}")
    print(f"Its columns: {', '.join(preview.available_columns)}")
    print("Read as:", *(f"{name}={column}" for name, column in preview.columns.items()))
    _print_notes(report)
    print(preview.problem or f"{preview.count} can be read, and {report.failed} rows can't.")
    print("Nothing was imported.")
    raise typer.Exit(int(bool(preview.problem or report.failed)))


def _print_notes(report: FileReport) -> None:
    for row in (*report.rows, *report.warnings):
        print(f"Line {row.line}: {row.result}. {row.message}")
    for name, items in report:
        if name not in ("rows", "warnings") and items and isinstance(items, list | dict):
            print(f"{name.replace('_', ' ').capitalize()}: {', '.join(items)}")


def _print(report: FileReport) -> None:
    _print_notes(report)
    print(f"{report.imported} imported, {report.duplicates} duplicates, {report.failed} failed.")


def import_conversations(
    file: Path,
    workspace: Workspace = keys.DEFAULT_WORKSPACE,
    encoding: Encoding = "utf-8-sig",
    app: Annotated[str | None, typer.Option(help="The name of the app's key.")] = None,
    domain: str | None = None,
    trusted: Annotated[bool, typer.Option(help="Only staff used that app.")] = False,
    dry_run: DryRun = False,
    columns: Columns = None,
    header: Header = True,
    sheet: Sheet = None,
    roles: Annotated[
        list[str] | None,
        typer.Option("--role", help="NAME=ROLE, such as Ann=human_agent. It can be repeated."),
    ] = None,
    timezone: Annotated[str, typer.Option(help="Of times that name none.")] = "UTC",
    date_order: Annotated[DateOrder | None, typer.Option(help="Of dates like 3/4/2026.")] = None,
) -> None:
    """Read past conversations from CSV, xlsx or JSON. No model is called."""
    options = imports.ImportOptions(
        app=app,
        domain=domain,
        trusted=trusted,
        encoding=encoding,
        dry_run=dry_run,
        columns=_pairs(columns),
        header=header,
        sheet=sheet,
        roles=_pairs(roles),
        timezone=timezone,
        date_order=date_order,
    )
    report = imports.ConversationReport()
    with open_database(Settings()) as db, file.open("rb") as stream:
        actor = keys.operator_in(db, workspace)
        with tqdm(unit=" conversations", disable=None) as bar:
            for count in conversations.import_file(db, actor, stream, options, report):
                bar.update(count)
        if report.is_new_app:
            print(f"No key is called {report.app} yet, so what they teach would reach no app.")
        if report.preview:
            _print_conversations(report.preview)
            _end_preview(report, report.preview)
        _print(report)
        if report.moved:
            print(f"{report.moved} of the duplicates took this import's app, domain or trust.")
        if report.import_id:
            print(f"`hindsight-store take-back {report.import_id}` removes them again.")
        print(_cost(past.state(db, actor)), "`hindsight-store learn` starts that.")
    raise typer.Exit(int(report.failed > 0))


def _print_conversations(preview: imports.LogPreview) -> None:
    for shown in preview.conversations:
        print(f"Line {shown.line}, user {shown.user or 'unknown'}, time {shown.time or 'unknown'}")
        for x in shown.messages:
            print(f"  {x.role}: {one_line(x.content)}", *([f"({x.rating})"] if x.rating else []))
    if preview.roles:
        print("Roles:", *(f"{name}={who or '?'}" for name, who in preview.roles.items()))
    print(f"Time zone: {preview.timezone}", *filter(None, [preview.date_order]), sep=", ")


def take_back(
    id: Annotated[str | None, typer.Argument(help="Without it, the imports are listed.")] = None,
    workspace: Workspace = keys.DEFAULT_WORKSPACE,
    yes: Annotated[bool, typer.Option("--yes", help="Don't ask.")] = False,
) -> None:
    """Remove an import of past conversations, and all that it taught."""
    with open_database(Settings()) as db:
        actor = keys.operator_in(db, workspace)
        if id is None:
            for x in imports.listed(db, actor, PageRequest()).items:
                about = f"{x.conversations} conversations, {x.format}, {x.app or 'all apps'}"
                print(f"{x.id}  {x.created_at:%Y-%m-%d %H:%M} UTC  {about}")
        elif yes or typer.confirm("Remove its conversations, and all that they taught?"):
            done = imports.take_back(db, None, actor, id)
            print(f"Removed {done.turns} turns and {done.experiences} items.")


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
