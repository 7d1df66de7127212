"""Only a whole replay of the apps as they run is evidence, and is what others are compared with."""

import threading

import pytest

from app.features.evaluation import live_results
from tests.features.evaluation.test_replays import ANSWERS, heeding, replayed, teach_both
from tests.features.evaluation.test_trials import tried
from tests.support.agent_model import says
from tests.support.backups import database_of
from tests.support.service import chat, eventually

pytestmark = pytest.mark.database

REFUND = next(iter(ANSWERS))


@pytest.fixture
def admin(start, remote_embeddings, with_gateway):
    return start(remote_embeddings | with_gateway).operator


@pytest.fixture
def taught(admin, model):
    return teach_both(admin, admin, model)


@pytest.fixture
def live(own, taught):
    """The latest live replay, and whether each taught item passed. None is for not known."""
    db, ids = database_of(own), [x["example"]["id"] for x in taught]

    def live():
        with db.read() as session:
            latest, known = (
                live_results.latest_live(session, 1),
                live_results.of_items(session, 1, ids),
            )
        return latest and latest.id, [known[id].passed if id in known else None for id in ids]

    yield live
    db.close()


def test_what_ifs_and_trials_change_nothing_and_are_compared_with_the_live_one(
    admin, taught, model, live
):
    assert live() == (None, [None, None])
    model.reply = heeding
    first = replayed(admin)
    worse = {"model": "ignores"}
    for fields in (worse, worse, {"with_knowledge": False}, worse | {"system_prompt": "Be terse."}):
        other = replayed(admin, **fields)
        assert (other["what_if"], other["compared_with"]) == (True, first["id"])
        assert other["broke"] == [x["case_id"] for x in taught]
    assert replayed(admin, system_prompt="Be terse.")["what_if"]
    trial = tried(admin, taught[0]["example"])
    assert live() == (first["id"], [True, True])
    assert admin.get(f"/replays/{trial['id']}").status_code == 404
    assert len(admin.read("/replays")["items"]) == 6
    named = replayed(admin, model="m")
    assert (named["what_if"], live()[0]) == (False, named["id"])


def test_a_stopped_replay_has_no_comparison_and_is_no_evidence(admin, model, live):
    first, released = replayed(admin), threading.Event()
    model.reply = lambda request: released.wait(60) and says("Late.")
    stopped = admin.send_json(f"/replays/{admin.send_json('/replays')['id']}/cancel")
    released.set()
    assert (stopped["status"], stopped["compared_with"]) == ("cancelled", None)
    assert live() == (first["id"], [False, False])


def test_an_unjudged_changed_or_removed_test_leaves_its_item_not_known(admin, taught, model, live):
    again = admin.complete(chat("Hello", "Hello!", REFUND)).headers["x-run-id"]
    second = admin.send_json(f"/runs/{again}/teach", answer=ANSWERS[REFUND])
    assert second["example"]["id"] == taught[0]["example"]["id"]
    wrong, model.reply = model.reply, heeding
    replayed(admin)
    assert live()[1] == [True, True]
    admin.ok("PATCH", f"/cases/{taught[1]['case_id']}", json={"expected": "No."})
    assert live()[1] == [True, None]

    model.reply = lambda request: says("Hm.")
    replayed(admin)
    assert live()[1] == [None, None]

    model.reply = lambda request: (wrong if "Hello!" in str(request) else heeding)(request)
    replayed(admin)
    assert live()[1][0] is False
    admin.ok("DELETE", f"/cases/{second['case_id']}")
    assert live()[1][0] is None
    replayed(admin)
    assert live()[1][0] is True


def test_a_case_follows_its_app_to_another_model(admin, taught, live):
    admin.complete(chat("Good morning"), model="knows")
    eventually(lambda: len(admin.read("/conversations")["items"]) == 3)
    now = replayed(admin)
    assert (now["model"], live()) == ("knows", (now["id"], [True, True]))
    assert replayed(admin, model="m")["what_if"]
