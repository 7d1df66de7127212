import pytest

from tests.support.loopback import Http
from tests.support.provider import Held
from tests.support.service import eventually

LOST = {"problem": "A shipment is lost", "right_action": "Open a claim", "wrong_action": None}
HINTS = {
    "english": [
        "My parcel never turned up",
        "ok",
        7,
        "Mail the courier at bo@example.com about my box",
    ],
    "chinese": ["快递一直没到，是不是丢了"],
    "near_misses": ["Which courier do you ship with?"],
}


def hints(client, lesson):
    return {t["text"]: (t["kind"], t["generated"]) for t in client.item(lesson)["triggers"]}


def test_a_written_lesson_gets_examples_in_both_languages_and_near_misses(app, reviewer, llm):
    llm.hints = lambda lesson: HINTS
    lesson = app.write(**LOST)
    assert eventually(lambda: hints(app, lesson)) == {
        "快递一直没到，是不是丢了": ("written", True),
        "My parcel never turned up": ("written", True),
        "Mail the courier at [EMAIL] about my box": ("written", True),
        "Which courier do you ship with?": ("counter", True),
    }
    assert llm.asides == [{"when": LOST["problem"], "do": LOST["right_action"]}]
    assert app.found("我的快递是不是丢了") == [lesson["id"]]
    assert reviewer.read("/insights")["total"]["hints"]["calls"] == 1


def test_every_imported_lesson_gets_them(reviewer, llm):
    llm.hints = lambda lesson: {"english": [f"Please help with the {lesson['when']}"]}
    rows = "".join(f"broken widget {n},Replace it\n" for n in range(12))
    reviewer.ok("POST", "/import", content=f"problem,right_action\n{rows}")
    eventually(lambda: all(x["triggers"] for x in reviewer.lessons()))
    assert len(llm.asides) == 12


def test_a_persons_hints_outrank_the_models_and_outlast_a_new_problem(admin, llm):
    admin.rules(max_triggers=2)
    llm.hints = lambda lesson: HINTS
    lesson = admin.write(**LOST, triggers=["Where is my box?", "Which courier do you ship with?"])
    mine = dict.fromkeys(
        ["Where is my box?", "Which courier do you ship with?"], ("written", False)
    )
    eventually(lambda: llm.asides)
    admin.rules(max_triggers=3)
    llm.hints = lambda lesson: {"english": ["The parcel arrived crushed"]}
    admin.edit(lesson, problem="A shipment is damaged")
    wanted = mine | {"The parcel arrived crushed": ("written", True)}
    eventually(lambda: hints(admin, lesson) == wanted)


def test_hints_for_a_problem_that_was_edited_meanwhile_are_not_kept(reviewer, llm):
    held = Held(HINTS)
    llm.hints = lambda lesson: (
        held if "lost" in lesson["when"] else {"english": ["It came crushed flat"]}
    )
    lesson = reviewer.write(**LOST)
    eventually(lambda: llm.asides)
    reviewer.edit(lesson, problem="A shipment is damaged")
    held.released.set()
    assert list(eventually(lambda: hints(reviewer, lesson))) == ["It came crushed flat"]


def test_an_outage_is_waited_out_and_a_bad_reply_holds_up_no_other_lesson(app, llm):
    outage = [Http(503), Http(503)]
    llm.hints = lambda x: outage.pop() if outage else HINTS if "lost" in x["when"] else "Sorry."
    good, bad = app.write(**LOST), app.write()
    assert eventually(lambda: hints(app, good)) and not hints(app, bad)


@pytest.mark.parametrize(
    ("rule", "off", "on"), [("write_hints", False, True), ("daily_token_budget", 0, 999)]
)
def test_they_wait_for_the_rule_and_the_budget(admin, llm, rule, off, on):
    llm.hints = lambda lesson: HINTS
    admin.rules(**{rule: off})
    lesson = admin.write(**LOST)
    assert (admin.found("A shipment is lost"), llm.asides) == ([lesson["id"]], [])
    admin.rules(**{rule: on})
    eventually(lambda: hints(admin, lesson))
