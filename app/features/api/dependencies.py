"""How a route asks for the parts that it uses. The wiring decides what they are."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request

from app.core.providers.llms import Llms
from app.core.providers.registry import Providers
from app.core.record.gateway_usage import UsageMeter
from app.kit.database.engine import Database
from app.kit.settings import Settings
from app.kit.web.slow_calls import Shutdown, SlowCalls
from app.search.searcher import Searcher
from app.search.writer import IndexWriter

T = TypeVar("T")


@dataclass(frozen=True)
class Backlog:
    """The gateway's answered calls, which it puts into the record in batches."""

    # Given a workspace's id, it does so now.
    record: Callable[[int], None]


def part(request: Request, kind: type[T]) -> T:
    found: T = request.app.state.parts[kind]
    return found


def provided(kind: type) -> Any:
    # A plain function would be sent to a thread.
    async def dependency(request: Request) -> object:
        return part(request, kind)

    return Depends(dependency)


async def _client_gone(request: Request) -> AsyncIterator[threading.Event]:
    """For a route whose body has been read: all that can still arrive is the hang-up."""
    gone = threading.Event()

    async def watch() -> None:
        await request.receive()
        gone.set()

    watching = asyncio.ensure_future(watch())
    try:
        yield gone
    finally:
        watching.cancel()


DatabaseDep = Annotated[Database, provided(Database)]
SettingsDep = Annotated[Settings, provided(Settings)]
MeterDep = Annotated[UsageMeter, provided(UsageMeter)]
SearcherDep = Annotated[Searcher, provided(Searcher)]
WriterDep = Annotated[IndexWriter, provided(IndexWriter)]
LlmsDep = Annotated[Llms, provided(Llms)]
ProvidersDep = Annotated[Providers, provided(Providers)]
SlowCallsDep = Annotated[SlowCalls, provided(SlowCalls)]
ShutdownDep = Annotated[Shutdown, provided(Shutdown)]
ClientGone = Annotated[threading.Event, Depends(_client_gone)]
