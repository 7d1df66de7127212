"""The store that a replay runs in: this machine's, or one at an address."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import httpx2

from app.core.providers.llms import Llms
from app.core.workspaces import keys
from app.core.workspaces.actor import Actor
from app.entry.wiring.runtime import open_database, open_llms, open_runtime
from app.entry.wiring.tasks import tasks_for
from app.features.trials import replays
from app.features.trials.replay_schemas import ReplayOut, ReplayRequest
from app.kit.database.engine import Database
from app.kit.errors import Conflict, Unavailable
from app.kit.inputs import fields_of
from app.kit.jobs.worker import Worker
from app.kit.settings import Settings

CALL_SECONDS = 60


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
