"""Starts the exam and follows it.

It has a process and a store of its own, so it is in none of the service's lists or metrics.
"""

import json
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from app.adapters.llm.errors import NOT_CONFIGURED, LlmError
from app.core.providers.llms import Llms
from app.entry.exam.episodes import Result
from app.entry.exam.report import Report
from app.features.providers import checking
from app.kit.errors import Conflict, Problem, Unavailable
from app.kit.messages import from_data, say, sentences
from app.kit.settings import Settings

FOLDER = "exam"
# All that the scratch store is told, beside the LLM's address and key.
_SHARED = {
    *("data_dir", "reader_model", "reflector_model", "retry_seconds"),
    *("llm_context_tokens", "llm_reply_tokens", "llm_timeout_seconds"),
    *("embedding_model", "embedding_base_url", "embedding_api_key", "hub_url"),
}


def _under_way() -> Conflict:
    return Conflict("An exam is under way.", "Wait until it has ended.")


@contextmanager
def scratch_folder(data_dir: Path) -> Iterator[Path]:
    folder = data_dir / FOLDER
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        held = FileLock(folder / "exam.lock").acquire(timeout=0)
    except Timeout:
        raise _under_way() from None
    try:
        with held:
            shutil.rmtree(folder / "store", ignore_errors=True)
            yield folder / "store"
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def clear_leftovers(data_dir: Path) -> None:
    """An exam clears up after itself, unless its own process is killed or the power fails."""
    if (data_dir / FOLDER).exists():
        with suppress(Conflict, OSError), scratch_folder(data_dir):
            pass


class Exam:
    def __init__(self, llms: Llms, settings: Settings) -> None:
        """It tries the models first, so that a wrong key is not taken for a weak model."""
        if (own := llms.providers.store_model) is None:
            raise Unavailable(*NOT_CONFIGURED.parameters["parts"])
        clients = {x.model: x for x in (llms["reader"], llms["reflector"])}
        try:
            for client in clients.values():
                checking.try_model(client, as_store_model=True)
        except LlmError as error:
            raise Unavailable(error.args[0], "The exam was not started.") from None
        provider, model = own
        llm = {"llm_base_url": provider.base_url, "llm_api_key": provider.api_key}
        self._settings = settings.model_dump(mode="json", include=_SHARED) | llm
        self._settings["llm_model"] = model
        self._data_dir, self._stopping = settings.data_dir, threading.Event()
        self._process: subprocess.Popen[str] | None = None
        self.models = ", ".join(clients)
        self.report, self.is_running = Report(), True
        # Why it has no verdict.
        self.trouble = ""

    def results(self) -> Generator[Result, None, None]:
        """Raises `Unavailable` if it ends early."""
        command = [sys.executable, "-P", "-m", "app.entry.commands.exam"]
        # It must find this very package, and no other `app` that the working directory may hold.
        paths = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        pipe, trouble = subprocess.PIPE, say("The exam was cut off.")
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=paths) as process:
            # Through the pipe, so that the keys are in no file and no list of processes.
            print(json.dumps(self._settings), file=process.stdin, flush=True)
            self._process = process
            if self._stopping.is_set():
                self.stop()
            for line in map(json.loads, process.stdout or ()):
                if "trouble" in line:
                    trouble = from_data(line["trouble"])
                else:
                    self.report.results.append(Result.model_validate(line))
                    yield self.report.results[-1]
        clear_leftovers(self._data_dir)
        if len(self.report.results) < self.report.total:
            raise Unavailable(trouble, "There is no result.")

    def stop(self) -> None:
        self._stopping.set()
        if self._process and self._process.stdin:
            self._process.stdin.close()

    def run(self) -> None:
        try:
            list(self.results())
        except Problem as problem:
            self.trouble = sentences(problem.cause, problem.remedy)
        except Exception:
            self.trouble = sentences("The exam was cut off.", "There is no result.")
            raise
        finally:
            self.is_running = False


class Examiner:
    """The console's exam, which runs in the background. Only this replica knows of it."""

    def __init__(self) -> None:
        self.latest: Exam | None = None
        self._starting = threading.Lock()

    def start(self, llms: Llms, settings: Settings) -> None:
        with self._starting:
            if self.latest and self.latest.is_running:
                raise _under_way()
            self.latest = Exam(llms, settings)
            threading.Thread(target=self.latest.run, daemon=True).start()
