"""Scripted models that refuse what certain providers refuse."""

from tests.support import protocols
from tests.support.agent_model import AgentModel
from tests.support.loopback import Http


def _refusal(message, **more):
    return Http(400, {"error": {"message": message, "type": "invalid_request_error"} | more})


class _Strict(AgentModel):
    def answer(self, path, params, body, headers):
        refusal = body and self.refusal(path.removeprefix("/v1/"), body)
        return refusal or super().answer(path, params, body, headers)


class DeepSeek(_Strict):
    """It has all three protocols, thinks by default, and then wants its reasoning back with tools."""

    def refusal(self, path, body):
        if path == "responses":
            field = "reasoning_text"
            lacks = any(x.get("type") == "function_call" for x in body["input"])
        else:
            field = "content[].thinking" if path == "messages" else "reasoning_content"
            own = [x for x in body["messages"] if x["role"] == "assistant"]
            lacks = not all(x.get("reasoning_content") for x in own)
        if lacks and body.get("tools"):
            return _refusal(f"The `{field}` in the thinking mode must be passed back to the API.")
        return None


class Gemini(_Strict):
    """The first call of each step in the current turn needs a signature: its own, or the dummy."""

    SIGNATURES = ("signed", "skip_thought_signature_validator")

    def refusal(self, path, body):
        if path != "chat/completions":
            return Http(404)
        said = body["messages"]
        asked = max(at for at, x in enumerate(said) if x["role"] == "user")
        for call in (x["tool_calls"][0] for x in said[asked:] if x.get("tool_calls")):
            given = call.get("extra_content", {}).get("google", {}).get("thought_signature")
            if given not in self.SIGNATURES:
                words = "Function call is missing a thought_signature in functionCall parts."
                return Http(400, [{"error": {"message": words, "status": "INVALID_ARGUMENT"}}])
        return None


class ToolsOnlyInResponses(_Strict):
    words = ""

    def refusal(self, path, body):
        if path == "responses":
            fault = next(protocols.faults_in_responses(body), None)
            return fault and _refusal(fault)
        if path != "chat/completions":
            return Http(404)
        return body.get("tools") and _refusal(self.words)


class OnlyChat(_Strict):
    def refusal(self, path, body):
        if path != "chat/completions":
            return Http(404)
        if any(tool["type"] != "function" for tool in body.get("tools", ())):
            return _refusal("tools.0.type: Input should be 'function'")
        return None
