"""How a route asks for the parts that it uses. The wiring decides what they are."""

from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request

from app.adapters.llm.client import Llms
from app.kit.database.engine import Database
from app.kit.settings import Settings
from app.kit.web.slow_calls import SlowCalls
from app.search.searcher import Searcher
from app.search.writer import IndexWriter

T = TypeVar("T")


def part(request: Request, kind: type[T]) -> T:
    found: T = request.app.state.parts[kind]
    return found


def provided(kind: type) -> Any:
    # A plain function would be sent to a thread.
    async def dependency(request: Request) -> object:
        return part(request, kind)

    return Depends(dependency)


DatabaseDep = Annotated[Database, provided(Database)]
SettingsDep = Annotated[Settings, provided(Settings)]
SearcherDep = Annotated[Searcher, provided(Searcher)]
WriterDep = Annotated[IndexWriter, provided(IndexWriter)]
LlmsDep = Annotated[Llms, provided(Llms)]
SlowCallsDep = Annotated[SlowCalls, provided(SlowCalls)]
