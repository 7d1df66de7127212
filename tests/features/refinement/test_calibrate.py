import json

from tests.support.service import command

ROWS = "问题;回答;合格\r\nOne;90;是\r\nTwo;85;TRUE\r\nThree;80;否\r\nFour;60;0\r\nFive;junk;是\r\n"


def scoring(shift):
    def reply(body):
        answer = json.loads(body["messages"][1]["content"])["answer"]
        return {"passed": True, "score": int(answer) + shift} if answer.isdigit() else "?"

    return reply


def test_it_recommends_a_mark_and_a_rerun_is_compared_with_the_last(own, llm, tmp_path):
    (tmp_path / "labels.csv").write_text(ROWS, encoding="utf-8-sig")
    llm.script(scoring(0))
    first = command(own, "calibrate", tmp_path / "labels.csv").stdout
    assert ["75", "75%", "1", "0"] in [line.split() for line in first.splitlines()]
    assert "Recommended pass mark: 85" in first and "1 got no verdict" in first
    llm.script(scoring(-10))
    second = command(own, "calibrate", "labels").stdout
    assert "agreement 75% -> 100%" in second and "now fails  (80 -> 70)  Three" in second


def test_a_bad_label_names_its_line(own, tmp_path):
    (tmp_path / "set.jsonl").write_text('\n{"question": "q", "answer": "a", "good": "maybe"}')
    assert "Line 2: good" in command(own, "calibrate", tmp_path / "set.jsonl").stderr
