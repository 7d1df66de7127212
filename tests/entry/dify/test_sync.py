import pytest

from tests.support.fake_dify import KEY
from tests.support.service import REFUND, REFUND_QUESTION, command, eventually


def connect(admin, dify, key=KEY):
    admin.rules(reflect_sample_rate=0)
    id = admin.send_json("/dify/connections", base_url=dify.url.removesuffix("v1"), api_key=key)[
        "id"
    ]
    return lambda: admin.send_json(f"/dify/connections/{id}/sync")


def chat(app, run_id, query=REFUND_QUESTION, conversation="c"):
    """What the shipped chatflow sends."""
    app.retrieve(query, run_id=run_id)
    app.send_json(
        "/reflect", input=query, output="No idea.", run_id=run_id, conversation_id=conversation
    )


@pytest.mark.database
def test_a_rating_is_applied_then_edited_then_revoked(admin, app, dify, llm):
    sync, lesson = connect(admin, dify), app.write()
    chat(app, "r")
    message = dify.say(REFUND_QUESTION)
    seen = []
    for rating in ("like", "like", "dislike", None):
        dify.rate(
            message, rating, "I meant the date, call 13800138000" if rating == "dislike" else None
        )
        report = sync()
        seen.append(
            (
                report["applied"],
                report["revoked"],
                app.item(lesson)["confidence"],
                app.item(lesson)["hit_count"],
            )
        )
        if rating == "dislike":
            assert "I meant the date, call [PHONE]" in eventually(llm.prompts)[0]
    assert seen == [(1, 0, 0.62, 1), (0, 0, 0.62, 1), (1, 0, 0.55, 1), (0, 1, 0.6, 0)]
    assert len(llm.chats) == 1


@pytest.mark.parametrize("newest_first", [False, True])
def test_ratings_and_messages_are_read_from_every_page(admin, dify, newest_first):
    dify.newest_first = newest_first
    sync = connect(admin, dify)
    for number in range(105):
        dify.rate(dify.say(f"Question {number}", seconds_ago=1000 - number), "like")
    assert (sync()["applied"], sync()["applied"]) == (105, 0)


@pytest.mark.parametrize("is_reported", [False, True])
def test_a_dislike_finds_the_run_of_a_workflow_that_named_no_conversation(
    admin, app, dify, is_reported
):
    sync, lesson = connect(admin, dify), app.write()
    app.retrieve(run_id="r")
    if is_reported:
        app.send_json("/reflect", input=REFUND_QUESTION, output="No idea.", run_id="r")
    dify.rate(dify.say(REFUND_QUESTION), "dislike")
    sync()
    total = admin.read("/insights")["total"]
    assert (total["with_lessons"]["disliked"], total["without_lessons"]["runs"]) == (1, 0)
    assert app.item(lesson)["confidence"] == 0.55


def test_a_webapp_rating_is_joined_only_where_there_is_no_doubt(admin, app, dify):
    sync, lesson = connect(admin, dify), app.write()
    chat(app, "only", conversation="short")
    chat(app, "first", conversation="long")
    chat(app, "second", "And the opening hours?", conversation="long")
    for conversation in ("short", "long"):
        dify.rate(dify.say(REFUND_QUESTION, conversation, webapp=True), "dislike")
    report = sync()
    assert (report["applied"], report["unmatched"], app.item(lesson)["failed"]) == (1, 1, 1)


def test_the_schedule_syncs_and_a_dislike_of_an_unknown_run_teaches(service, admin, dify, llm):
    llm.script({"experiences": [REFUND]})
    connect(admin, dify)
    thought = {
        "position": 1,
        "thought": "",
        "tool": "get_refund_status",
        "tool_input": "{}",
        "observation": "none",
    }
    dify.rate(dify.say(REFUND_QUESTION, agent_thoughts=[thought]), "dislike")
    service.make_due("dify_sync")
    assert eventually(admin.lessons)[0]["problem"] == REFUND["problem"]


def test_a_wrong_key_is_reported_and_no_key_is_ever_shown(admin, dify):
    assert "API key" in connect(admin, dify, "app-wrong")()["error"]
    listed = admin.get("/dify/connections").text
    assert "API key" in listed and "app-wrong" not in listed


def test_asking_again_at_once_is_a_weak_dislike_that_a_rating_outweighs(admin, app, dify):
    sync, lesson = connect(admin, dify), app.write()
    app.retrieve("When will my refund arrive?", run_id="a", conversation_id="c")
    app.retrieve("when will my refund arrive??", run_id="b", conversation_id="c")
    eventually(lambda: app.item(lesson)["confidence"] == 0.575)
    app.retrieve("When will my refund arrive?", run_id="c", conversation_id="another")
    dify.rate(dify.say("When will my refund arrive?"), "like")
    sync()
    assert app.item(lesson)["confidence"] == 0.62


def test_backfill_reads_past_conversations_once_beside_the_running_service(
    start, remote_embeddings, dify, llm
):
    operator = start(remote_embeddings).operator
    connect(operator, dify)
    dify.rate(dify.say("Where is my parcel?", "a", seconds_ago=9_000_000), "like")
    dify.say("Cancel my order", "b", user="bob", status="error", error="Tool crashed")
    for _ in range(2):
        done = command(remote_embeddings, "backfill", "--user", "bob")
        assert "2 messages" in done.stdout and "2/2" in done.stderr
    assert "Tool crashed" in eventually(llm.prompts)[0]
    assert len(operator.read("/reflections")["items"]) == 2


def test_doctor_says_how_to_mend_each_part(start, remote_embeddings, dify, llm):
    connect(start(remote_embeddings).operator, dify)
    healthy = command(remote_embeddings, "doctor")
    assert (healthy.returncode, [line.split()[:2] for line in healthy.stdout.splitlines()]) == (
        0,
        [["ok", part] for part in ("database", "index", "Dify", "embeddings", "LLM")]
        + [["warn", "context"]],
    )
    dify.close()
    broken = command(
        remote_embeddings
        | dict.fromkeys(["llm_base_url", "embedding_base_url", "qdrant_url"], dify.url),
        "doctor",
    )
    assert broken.returncode == 1
    for advice in (
        "HINDSIGHT_QDRANT_URL",
        "share its network",
        "HINDSIGHT_EMBEDDING_BASE_URL",
        "HINDSIGHT_LLM_BASE_URL",
    ):
        assert advice in broken.stdout
