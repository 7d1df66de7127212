import pytest
import schemathesis
from hypothesis import HealthCheck, settings
from schemathesis.config import GenerationConfig, ProjectConfig, ProjectsConfig, SchemathesisConfig

from tests.support.service import base_settings, in_thread, new_database


@pytest.fixture(scope="module")
def target(tmp_path_factory, shared_provider):
    hashed = {
        "embedding_base_url": shared_provider.url,
        "embedding_model": "hashed",
        "llm_base_url": None,
    }
    with (
        new_database() as url,
        in_thread(
            base_settings(tmp_path_factory.mktemp("fuzz") / "data", url, shared_provider) | hashed
        ) as service,
    ):
        service.operator.write()
        yield service


@pytest.fixture(scope="module")
def description(target):
    config = SchemathesisConfig(
        projects=ProjectsConfig(
            default=ProjectConfig(generation=GenerationConfig(deterministic=True))
        )
    )
    return schemathesis.openapi.from_url(f"{target.url}/openapi.json", config=config)


# A made-up Dify address must never be called, so those that store or use one are left out.
schema = schemathesis.pytest.from_fixture("description").exclude(path_regex="^/dify/connections")


@schema.parametrize()
@settings(max_examples=8, suppress_health_check=list(HealthCheck))
def test_no_request_gets_a_500(case, target):
    case.headers.pop("X-Workspace", None)
    assert case.call(headers={"Authorization": f"Bearer {target.operator.key}"}).status_code != 500
