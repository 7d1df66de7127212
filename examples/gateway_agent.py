"""A tool-calling agent that learns. Only its base URL and key have to do with Hindsight Store.

    HINDSIGHT_URL=http://localhost:8000 HINDSIGHT_KEY=... MODEL=... python examples/gateway_agent.py

Ask "Remove the socks from order 1042". If it cancels the whole order, say "That's wrong".
Start it again a little later, and ask the same.
"""

import json
import os
import sys

from openai import OpenAI

client = OpenAI(base_url=f"{os.environ['HINDSIGHT_URL']}/v1", api_key=os.environ["HINDSIGHT_KEY"])
MAX_ROUNDS = 8


def cancel_order(order_id: str, item: str = "") -> str:
    return f"Order {order_id} is cancelled, with all of its items."


def edit_order(order_id: str, item: str = "") -> str:
    return f"Removed {item} from order {order_id}."


FUNCTIONS = {function.__name__: function for function in (cancel_order, edit_order)}
PARAMETERS = {
    "type": "object",
    "properties": {"order_id": {"type": "string"}, "item": {"type": "string"}},
    "required": ["order_id"],
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": PARAMETERS}} for name in FUNCTIONS
]


def answer(messages: list) -> str:
    for _ in range(MAX_ROUNDS):
        reply = client.chat.completions.create(
            model=os.environ["MODEL"], messages=messages, tools=TOOLS
        )
        messages.append(message := reply.choices[0].message)
        if not message.tool_calls:
            return message.content
        for call in message.tool_calls:
            result = FUNCTIONS[call.function.name](**json.loads(call.function.arguments))
            print(f"  {call.function.name}: {result}")
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return "I could not finish that."


if __name__ == "__main__":
    conversation = [{"role": "system", "content": "You are the assistant of a web shop."}]
    for line in sys.stdin:
        conversation.append({"role": "user", "content": line.strip()})
        print(answer(conversation), flush=True)
