import gc
import os
from contextlib import ExitStack

import pytest
from hypothesis import settings as hypothesis

from app.adapters.embeddings import local_model
from app.entry.gateway import pending
from app.kit import logs
from app.kit.settings import DEFAULT_EMBEDDING_MODEL
from tests.support import no_sampling, remembered_vectors
from tests.support import service as harness
from tests.support.agent_model import KEY, AgentModel
from tests.support.fake_dify import FakeDify
from tests.support.provider import Provider
from tests.support.service import base_settings, in_thread, new_database

hypothesis.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=100
)
hypothesis.load_profile("seeded")

harness.default_program = None
# Left to itself, structlog takes seconds to draw one traceback.
logs.configure("error")
remembered_vectors.install()
no_sampling.install()
pending.BATCH_SECONDS = 0.1

for name in [name for name in os.environ if name.startswith("HINDSIGHT_")]:
    del os.environ[name]


@pytest.fixture(scope="session")
def shared_provider():
    # The first run downloads the embedding model, however long that takes.
    local_model.prepare(DEFAULT_EMBEDDING_MODEL)
    provider = Provider()
    yield provider
    provider.close()


@pytest.fixture
def llm(shared_provider):
    yield shared_provider
    shared_provider.reset()


@pytest.fixture(scope="session")
def shared_model():
    server = AgentModel()
    yield server
    server.close()


@pytest.fixture
def model(shared_model):
    yield shared_model
    shared_model.reset()


@pytest.fixture(scope="session")
def with_gateway(shared_model):
    """Settings. The deadline is long, so that a busy machine changes no result."""
    return {
        "gateway_base_url": shared_model.url,
        "gateway_api_key": KEY,
        "gateway_retrieval_seconds": 30,
    }


@pytest.fixture(scope="session")
def shared_service(tmp_path_factory, shared_provider, with_gateway):
    folder = tmp_path_factory.mktemp("shared") / "data"
    with (
        new_database(folder) as url,
        in_thread(base_settings(folder, url, shared_provider) | with_gateway) as service,
    ):
        # As `serve` does. The collector would otherwise walk all that is loaded, again and again.
        gc.freeze()
        yield service


@pytest.fixture
def service(shared_service, llm):
    """One service for most tests; each has its own workspace."""
    yield shared_service
    shared_service.drop_workspaces()
    shared_service.rt.llms.providers.refresh()


@pytest.fixture
def admin(service):
    return service.new_workspace()


@pytest.fixture
def app(admin):
    return admin.colleague("app", "shop")


@pytest.fixture
def agent(service, admin, model):
    """A key that may use the gateway."""
    admin.rules(reflect_sample_rate=0, selector="off")
    return service.gateway_key(admin.workspace)


@pytest.fixture
def reviewer(admin):
    return admin.colleague("reviewer")


@pytest.fixture
def own(tmp_path, llm):
    """Settings for a store of the test's own."""
    with new_database(tmp_path / "data") as url:
        yield base_settings(tmp_path / "data", url, llm)


@pytest.fixture
def unmigrated(tmp_path, llm):
    """Settings for a store that has never been opened."""
    with new_database() as url:
        yield base_settings(tmp_path / "new", url, llm)


@pytest.fixture
def remote_embeddings(own, llm):
    return own | {"embedding_base_url": llm.url, "embedding_model": "first"}


@pytest.fixture
def start(own):
    """Starts a service on the test's own store, and stops it when the test ends."""
    with ExitStack() as stack:
        yield lambda settings=None, **changes: stack.enter_context(
            in_thread((settings or own) | changes)
        )


@pytest.fixture
def dify():
    server = FakeDify()
    yield server
    server.close()


def pytest_collection_finish():
    gc.freeze()
