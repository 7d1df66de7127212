"""An agent that calls its model itself: it asks for lessons before a turn, and hands the turn in after.

    HINDSIGHT_URL=http://localhost:8000 HINDSIGHT_KEY=... MODEL=... python examples/plain_agent.py

The model is reached through OPENAI_BASE_URL and OPENAI_API_KEY.
"""

import os
import sys
import uuid

import httpx2
from openai import OpenAI

model = OpenAI()
store = httpx2.Client(
    base_url=os.environ["HINDSIGHT_URL"],
    headers={"Authorization": f"Bearer {os.environ['HINDSIGHT_KEY']}"},
    timeout=3,
)


def ask_store(path: str, **body: object) -> dict:
    """The agent goes on without the store if that is down."""
    try:
        return store.post(path, json=body).raise_for_status().json()
    except httpx2.HTTPError as error:
        print(f"Hindsight Store: {error}", file=sys.stderr)
        return {}


def answer(said: list, conversation_id: str) -> str:
    ids = {"run_id": str(uuid.uuid4()), "conversation_id": conversation_id}
    lessons = ask_store("/retrieve", messages=said, **ids).get("prompt", "")
    system = {"role": "system", "content": f"You are the assistant of a web shop.\n\n{lessons}"}
    reply = model.chat.completions.create(model=os.environ["MODEL"], messages=[system, *said])
    said.append({"role": "assistant", "content": reply.choices[0].message.content})
    ask_store("/reflect", messages=[system, *said], **ids)
    return said[-1]["content"]


if __name__ == "__main__":
    conversation, id = [], str(uuid.uuid4())
    for line in sys.stdin:
        conversation.append({"role": "user", "content": line.strip()})
        print(answer(conversation, id), flush=True)
