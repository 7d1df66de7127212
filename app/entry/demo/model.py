"""Stands in for the LLM, with the replies that the examples give. It refuses anything else."""

from pathlib import Path
from typing import Any

import yaml
from fastapi import APIRouter
from fastapi.responses import JSONResponse

from app.kit.text import as_text

PATH = "/demo/v1"
router = APIRouter(prefix=PATH, include_in_schema=False)


def examples() -> Any:
    return yaml.safe_load(Path(__file__).with_name("examples.yml").read_text(encoding="utf-8"))


def _reply(task: str, asked: str, *, is_agent: bool) -> Any:
    script = examples()
    run = next((x for x in script["runs"] if x["run"]["messages"][0]["content"] in asked), None)
    if is_agent:
        if not (run and "with_lesson" in run):
            return "Let me look that up."
        has_lesson = run["reflection"]["experiences"][0]["right_action"] in asked
        return run["with_lesson"] if has_lesson else run["run"]["messages"][-1]["content"]
    # Each prompt is told by a key that it asks for.
    replies = {
        '"verdicts"': {"verdicts": [{"lesson": 1, "basis": "run", "general": True}]},
        '"experiences"': run and run.get("reflection"),
        '"repeats_mistake"': {"repeats_mistake": False, "acceptable": True},
        '"replaces"': script["suggestion"],
    }
    return next((reply for key, reply in replies.items() if key in task), None)


@router.post("/chat/completions")
def complete(body: dict[str, Any]) -> JSONResponse:
    texts = [message["content"] or "" for message in body["messages"]]
    is_agent = "JSON" not in texts[0]
    if not (reply := _reply(texts[0], "\n".join(texts), is_agent=is_agent)):
        return JSONResponse({"error": {"message": "The demo has no reply to this."}}, 400)
    message = {"role": "assistant", "content": as_text(reply)}
    return JSONResponse({"choices": [{"message": message, "finish_reason": "stop"}]})
