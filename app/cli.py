"""The `hindsight-store` command."""

import sys
from collections.abc import Callable

import typer
from pydantic import ValidationError
from sqlalchemy.exc import OperationalError

from app.entry.commands import calibrate, demo, dify, doctor, keys, reindex, replay, serve, transfer
from app.kit import logs
from app.kit.errors import Problem
from app.kit.settings import Settings

cli = typer.Typer(
    help="A memory that stops AI agents from repeating their mistakes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
COMMANDS: tuple[Callable[..., None], ...] = (
    serve.serve,
    demo.demo,
    doctor.doctor,
    replay.replay,
    transfer.export,
    transfer.import_,
    transfer.import_conversations,
    transfer.take_back,
    transfer.learn,
    reindex.reindex,
    transfer.backup,
    transfer.restore,
    dify.backfill,
    calibrate.calibrate,
)
for command in COMMANDS:
    cli.command(command.__name__.rstrip("_").replace("_", "-"))(command)
cli.add_typer(keys.commands, name="keys")


def main() -> None:
    try:
        logs.configure(Settings().log_level)
        cli()
    except Problem as problem:
        sys.exit(f"{problem.cause} {problem.remedy}")
    except ValidationError as error:
        prefix = "hindsight_" if error.title == Settings.__name__ else ""
        lines = (
            f"{prefix}{e['loc'][0] if e['loc'] else 'input'}".upper() + f": {e['msg']}"
            for e in error.errors()
        )
        sys.exit("\n".join(lines))
    except OperationalError as error:
        sys.exit(
            f"The database can't be opened: {error.orig}\nCheck HINDSIGHT_DATABASE_URL and HINDSIGHT_DATA_DIR."
        )
    except OSError as error:
        sys.exit(f"{error.filename or 'Error'}: {error.strerror}.")
