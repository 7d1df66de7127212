"""Checks a key and runs one tool loop with Dify's own model client, and prints what came back.

It runs in its own process, since Dify's SDK patches the standard library with gevent.
"""

import dify_plugin  # isort: skip

import json
import sys

from dify_plugin.entities.model import message as prompts


class Client(dify_plugin.OAICompatLargeLanguageModel):
    def _get_num_tokens_by_gpt2(self, text):
        # The real one downloads a vocabulary.
        return len(text)


def main(url, key, question, mode):
    client = Client(model_schemas=[])
    settings = {
        "endpoint_url": url,
        "api_key": key,
        "mode": "chat",
        "function_calling_type": "tool_call",
    }
    settings["context_size"] = "32000"
    client.validate_credentials("m", settings)
    tool = prompts.PromptMessageTool(name="get_refund_status", description="", parameters={})
    said = [
        prompts.SystemPromptMessage(content="Be kind."),
        prompts.UserPromptMessage(content=question),
    ]
    while True:
        chunks = client.invoke("m", settings, said, {}, [tool], None, mode == "stream", "end-user")
        parts = [getattr(chunk, "delta", chunk).message for chunk in chunks]
        text = "".join(part.content or "" for part in parts)
        if not (wanted := [call for part in parts for call in part.tool_calls]):
            print(json.dumps({"answer": text, "messages": len(said)}))
            return
        said.append(prompts.AssistantPromptMessage(content=text, tool_calls=wanted))
        said += [
            prompts.ToolPromptMessage(content="Friday", tool_call_id=call.id) for call in wanted
        ]


if __name__ == "__main__":
    main(*sys.argv[1:])
