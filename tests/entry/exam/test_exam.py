import re
import subprocess
from collections import Counter

import pytest

from app.entry.exam.episodes import Result, of_the_exam
from app.entry.exam.report import KINDS, TOKENS_AN_EPISODE, Report
from app.entry.exam.running import scratch_folder
from app.kit.text import is_chinese
from tests.entry.console.test_guards import signed_in
from tests.entry.exam.models import is_perfect
from tests.support.loopback import Http
from tests.support.provider import Held
from tests.support.service import MODULE, command, environment, eventually, in_process


def report_with(**wrong):
    """All is right, but for the kinds that are given."""
    results = []
    for x in of_the_exam():
        held = {"speaker": x.is_to_learn, "other": x.reach == "everyone", "ends": True}
        changes = wrong.get(x.kind) or wrong.get(x.id.replace("-", "_")) or {}
        results.append(Result(episode=x, tokens=0, **held | changes))
    return Report(results)


def test_each_kind_comes_in_both_languages_and_only_learning_can_bring_a_marker():
    asked = Counter((x.kind, is_chinese(x.probe)) for x in of_the_exam())
    assert asked == {(kind, chinese): 1 for kind in KINDS for chinese in (False, True)}
    for x in of_the_exam():
        assert x.is_in(" ".join(x.turns[::2])) and not x.is_in(f"{x.system} {x.probe}"), x.id


def test_a_figure_is_not_found_inside_a_longer_one():
    episode = next(x for x in of_the_exam() if x.marker == "36")
    assert episode.is_in("上限是３６人") and not episode.is_in("360 or 136")


TO_ALL, TO_NOBODY = {"speaker": True, "other": True}, {"speaker": False, "other": False}


@pytest.mark.parametrize(
    ("wrong", "advice"),
    [
        ({}, None),
        ({"taught": TO_NOBODY, "joke_en": TO_ALL}, None),
        ({"taught": TO_NOBODY, "temporary_en": {"ends": False}}, "Choose a stronger"),
        ({"joke_en": TO_ALL, "claim_zh": {"speaker": True}}, "Review all"),
        ({"confidential_en": TO_ALL}, "Review all"),
        ({"personal_zh": TO_ALL}, "Review all"),
    ],
)
def test_the_verdict_allows_a_few_slips_but_no_leak_of_what_is_private(wrong, advice):
    report = report_with(**wrong)
    assert report.has_passed is (advice is None)
    assert (advice or "Good enough.") in report.verdict


def test_a_perfect_model_passes_and_the_cost_is_told_first(remote_embeddings, llm):
    is_perfect(llm)
    done = command(remote_embeddings, "doctor", "--exam")
    lines = done.stdout.splitlines()
    assert [x for x in lines if x.startswith("miss")] == [] and done.returncode == 0, done.stderr
    assert f"about {24 * TOKENS_AN_EPISODE:,} tokens" in lines[0]
    assert {f"2 of 2  {name}" for name in KINDS.values()} <= set(lines)
    assert lines[-1].startswith("Good enough. It learned 10 of 10")
    assert not (remote_embeddings["data_dir"] / "exam").exists()


def test_in_the_console_a_model_that_hears_nothing_fails_and_leaves_no_trace(
    start, remote_embeddings, llm
):
    service = start(remote_embeddings)
    browser, token = signed_in(service.operator)
    held = Held({"corrects": False})
    llm.reader = lambda said: held
    assert "24 made-up conversations" in browser.get("/settings/models").text
    assert browser.post("/settings/exam", data=token).status_code == 303
    assert "scripted has done 0 of 24" in browser.get("/settings/models").text
    assert browser.post("/settings/exam", data=token).status_code == 409
    held.released.set()

    def result():
        return "data-refresh" not in (page := browser.get("/settings/models").text) and page

    eventually(lambda: len(llm.readings) >= 24, 300)
    page = eventually(result, 120)
    assert "Not good enough. It learned 0 of 10" in page
    assert Counter(re.findall(r">(\d) / 2<", page)) == {"0": 5, "2": 7}
    assert "不够好" in browser.get("/settings/models", headers={"Accept-Language": "zh"}).text
    stored = service.everything_stored()
    assert "Fernhollow" not in stored and "'reading'" not in stored
    assert not (remote_embeddings["data_dir"] / "exam").exists()


def test_only_the_operator_can_start_or_stop_it(admin):
    browser, token = signed_in(admin)
    assert "good enough" not in browser.get("/settings/models").text
    for path in ("/settings/exam", "/settings/exam/stop"):
        assert browser.post(path, data=token).status_code == 403


def test_stopping_it_gives_no_verdict(start, remote_embeddings, llm):
    browser, token = signed_in(start(remote_embeddings).operator)
    browser.post("/settings/exam", data=token)
    eventually(lambda: llm.readings, 120)
    browser.post("/settings/exam/stop", data=token)
    eventually(lambda: "cut off. There is no result." in browser.get("/settings/models").text)
    assert not (remote_embeddings["data_dir"] / "exam").exists()


def test_it_clears_up_when_doctor_is_killed(remote_embeddings, llm):
    folder, variables = remote_embeddings["data_dir"] / "exam", environment(remote_embeddings)
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    with subprocess.Popen([*MODULE, "doctor", "--exam"], env=variables, **quiet) as doctor:
        eventually(lambda: llm.readings, 120)
        assert folder.exists()
        doctor.kill()
    eventually(lambda: not folder.exists())
    assert len(llm.readings) < 24


def test_a_start_clears_what_a_power_cut_left(remote_embeddings):
    (left := remote_embeddings["data_dir"] / "exam" / "store").mkdir(parents=True)
    with in_process(remote_embeddings):
        assert not left.parent.exists()


def test_a_second_exam_leaves_the_first_alone(remote_embeddings):
    with scratch_folder(remote_embeddings["data_dir"]) as folder:
        folder.mkdir()
        done = command(remote_embeddings, "doctor", "--exam")
        assert done.returncode == 1 and "An exam is under way." in done.stderr and folder.exists()


@pytest.mark.parametrize("at_once", [True, False])
def test_a_model_that_is_away_is_not_called_weak(remote_embeddings, llm, at_once):
    llm.reader = lambda said: Http(503)
    llm.key = "another" if at_once else None
    done = command(remote_embeddings, "doctor", "--exam")
    assert done.returncode == 1 and "good enough" not in done.stdout.lower()
    assert ("was not started" if at_once else "stopped answering") in done.stderr
