"""The search box of the knowledge list."""

import pytest

from tests.support.backups import BACKUPS, backed_up_rows, load_as_it_was
from tests.support.service import Client

pytestmark = pytest.mark.database


def found(client, words, **params):
    return [x["id"] for x in client.lessons(q=words, **params)]


def test_either_chinese_script_finds_both(admin):
    ids = [admin.fact(text)["id"] for text in ("发票抬头写公司全称", "發票抬頭不能修改")]
    admin.fact("运费由商家承担")
    assert found(admin, "抬頭", kind="fact") == found(admin, "抬头", kind="fact") == ids[::-1]


@pytest.mark.parametrize("words", ["发票，公司", "公司、發票", "“发票” 公司？", "发票,公司。"])
def test_punctuation_parts_words_that_must_all_be_there(admin, words):
    both = admin.write(problem="用户要开发票", right_action="先问公司名称")
    admin.write(problem="用户的发票丢了", right_action="补发电子版")
    assert found(admin, words) == [both["id"]]


def test_a_code_stays_whole_and_a_lone_mark_is_looked_for(admin):
    code = admin.write()
    asking = admin.write(problem="Is it late?", right_action="Get the status of the refund")
    assert (found(admin, "get_refund_status"), found(admin, "？")) == ([code["id"]], [asking["id"]])


def test_an_example_question_finds_its_lesson_for_as_long_as_it_has_it(admin):
    lesson = admin.write(triggers=["Any news on my Money?"], counter_examples=["Lend me a pound"])
    path = f"/experiences/{lesson['id']}/triggers"
    admin.send_json(path, text="錢到賬了嗎")
    assert found(admin, "money") == found(admin, "到账") == [lesson["id"]]
    admin.ok("DELETE", f"{path}/{lesson['triggers'][0]['id']}")
    assert found(admin, "money") == found(admin, "pound") == []


@pytest.mark.parametrize("folder", BACKUPS[:2], ids=lambda folder: folder.name)
def test_what_an_earlier_release_stored_is_found_in_the_same_ways(unmigrated, start, folder):
    rows = backed_up_rows(folder)
    old = next(row for table, row in rows if table == "experiences" and row["kind"] == "lesson")
    old["search_text"] += " 發票抬頭"
    old["triggers"] = [
        {"id": "a", "text": "Where is my Ｗalrus?", "kind": "written", "run_id": None},
        {"id": "b", "text": "Feed the narwhal", "kind": "counter", "run_id": None},
    ]
    load_as_it_was(unmigrated, folder.name, rows)
    client = Client(start(unmigrated).url, (folder / "key.txt").read_text().strip())
    assert (found(client, "抬头，walrus"), found(client, "narwhal")) == ([old["id"]], [])
