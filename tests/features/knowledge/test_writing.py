from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.indexes import points_in
from tests.support.service import REFUND

pytestmark = pytest.mark.database


def test_a_lesson_is_stored_whole_and_is_retrievable_at_once(app):
    lesson = app.write(domain="Finance", tool="get_refund_status", parameters={"days": 7})
    assert lesson | REFUND == lesson == app.item(lesson)
    assert (lesson["domain"], lesson["parameters"], lesson["confidence"]) == (
        "finance",
        {"days": 7},
        0.6,
    )
    assert app.found() == [lesson["id"]]
    assert app.item(lesson)["retrieved"] == 1


def test_duplicates_sent_at_once_return_the_one_that_stands(app):
    spellings = [REFUND["problem"], f"  {REFUND['problem'].upper()}. "] * 4
    with ThreadPoolExecutor(8) as pool:
        assert (
            len({lesson["id"] for lesson in pool.map(lambda p: app.write(problem=p), spellings)})
            == 1
        )


@pytest.mark.parametrize("scene", ["data_query", "DATA_QUERY", "数据查询", " Data query "])
def test_a_scene_is_a_slug_or_a_label_in_any_case(app, scene):
    assert app.write(scene=scene)["scene"] == "data_query"


def test_only_a_reviewer_adds_a_scene(app, reviewer):
    refusal = app.post("/experiences", json=REFUND | {"scene": "报表生成"}).json()
    assert refusal["field"] == "scene" and "tool_call" in refusal["remedy"]
    assert app.post("/scenes", json={"slug": "reports"}).status_code == 403
    reviewer.send_json("/scenes", slug="reports", label="报表生成")
    assert app.write(scene="报表生成")["scene"] == "reports"


def test_lists_filter_and_page(app):
    ids = [
        app.write(problem=f"Case {n} at 100%", domain="a" if n % 2 else None)["id"]
        for n in range(5)
    ]
    first = app.read("/experiences", limit=3)
    rest = app.read("/experiences", limit=3, cursor=first["next_cursor"])
    assert [x["id"] for x in first["items"] + rest["items"]] == ids[::-1]
    assert rest["next_cursor"] is None
    assert [
        len(app.lessons(**f)) for f in ({"domain": "a"}, {"layer": "general"}, {"q": "CASE 3"})
    ] == [2, 3, 1]
    assert (len(app.lessons(q="100%", scene="", status="")), len(app.lessons(q="c%e"))) == (5, 0)


def test_an_edit_is_an_event_and_any_version_can_be_restored(app, reviewer):
    lesson = app.write()
    checkout = {"problem": "A guest wants a late checkout", "right_action": "Ask the front desk"}
    reviewer.edit(lesson, **checkout, wrong_action=None, note="Moved")
    assert (app.found(), app.found("Can I check out late?")) == ([], [lesson["id"]])
    event = app.read(f"/experiences/{lesson['id']}/history")["items"][0]
    assert (event["actor"], event["reason"], event["before"]["problem"]) == (
        "reviewer",
        "Moved",
        REFUND["problem"],
    )
    assert event["after"]["wrong_action"] is None
    restored = reviewer.send_json(f"/experiences/{lesson['id']}/restore", version=1)
    assert restored | REFUND == restored and restored["version"] == 3
    assert app.found() == [lesson["id"]]


def test_deleting_removes_it_from_the_index_and_can_be_undone(service, app, reviewer):
    lesson = app.write()
    path = f"/experiences/{lesson['id']}"
    assert app.delete(path).status_code == 403
    reviewer.ok("DELETE", path)
    assert (app.get(path).status_code, app.found(), app.lessons()) == (404, [], [])
    assert all(lesson["id"] not in points_in(f.index) for f in service.rt.writer.live.syncs)
    reviewer.send_json(f"{path}/restore", version=1)
    assert app.found() == [lesson["id"]]


def test_an_edit_into_a_duplicate_is_refused(reviewer):
    first, second = reviewer.write(), reviewer.write(problem="Another")
    reply = reviewer.patch(f"/experiences/{second['id']}", json={"problem": first["problem"]})
    assert reply.status_code == 409 and first["id"] in reply.json()["detail"]
