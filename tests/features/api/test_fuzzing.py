import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode

EXAMPLES = 6


def fuzz(operation, mode, key):
    @settings(
        max_examples=EXAMPLES, suppress_health_check=list(HealthCheck), phases=[Phase.generate]
    )
    @given(operation.as_strategy(generation_mode=mode))
    def call(case):
        case.headers.pop("X-Workspace", None)
        assert case.call(headers={"Authorization": f"Bearer {key}"}).status_code != 500

    call()


def test_schemathesis_finds_no_500(start, remote_embeddings):
    client = start(remote_embeddings, llm_base_url=None).operator
    client.write()
    # A made-up Dify address must never be called, so the routes that store or use one are left out.
    schema = schemathesis.openapi.from_url(f"{client.url}/openapi.json").exclude(
        path_regex="^/dify/connections"
    )
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) > 40
    for operation in operations:
        for mode in GenerationMode if operation.body else [GenerationMode.POSITIVE]:
            fuzz(operation, mode, client.key)
