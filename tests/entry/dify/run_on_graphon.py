"""Runs Dify apps on graphon, in graphon's own environment, with a model that records its prompt.

For each line of {app, inputs, env, system} as JSON, it prints one of {outputs, prompts}.
"""

import json
import sys

import yaml
from graphon.dsl import loads, node_factory
from graphon.model_runtime.entities import (
    common_entities,
    llm_entities,
    message_entities,
    model_entities,
)

ANSWER = "You can return items within 30 days."
prompts = []


class RecordingModel:
    stop = None

    def __init__(self, **settings):
        self.provider, self.model_name = settings["provider"], settings["model_name"]
        self.parameters = dict(settings.get("parameters") or {})

    def get_llm_num_tokens(self, _):
        return 0

    def is_structured_output_parse_error(self, _):
        return False

    def get_model_schema(self):
        return model_entities.AIModelEntity(
            model=self.model_name,
            model_type="llm",
            fetch_from="predefined-model",
            label=common_entities.I18nObject(en_US=self.model_name),
            model_properties={"context_size": 100_000, "mode": "chat"},
        )

    def invoke_llm(self, **call):
        prompts.append({m.role.value: m.get_text_content() for m in call["prompt_messages"]})
        message = message_entities.AssistantPromptMessage(content=ANSWER)
        delta = llm_entities.LLMResultChunkDelta(index=0, message=message, finish_reason="stop")
        yield llm_entities.LLMResultChunk(model=self.model_name, delta=delta)


def run(request):
    prompts.clear()
    app = yaml.safe_load(request["app"])
    for variable in app["workflow"]["environment_variables"]:
        variable["value"] = request["env"].get(variable["name"], variable["value"])
    node_factory.SlimLLM = RecordingModel
    credentials = {"model_credentials": [{"vendor": "openai", "values": {"api_key": "none"}}]}
    engine = loads(
        yaml.safe_dump(app),
        start_inputs=request["inputs"],
        run_context=request["system"],
        credentials=credentials,
    )
    last = list(engine.run())[-1]
    return {"outputs": last.outputs, "prompts": prompts}


for line in sys.stdin:
    print(json.dumps(run(json.loads(line)), default=str), flush=True)
