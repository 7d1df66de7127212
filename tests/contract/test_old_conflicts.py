"""What format 0011 left open is decided alike in its store and in its export."""

import json
from itertools import count

import pytest

from app.kit.text import digest
from tests.contract.test_old_rows import FOLDERS, OldStore
from tests.support.service import eventually

pytestmark = pytest.mark.database

QUESTION = "How many days do I have to return an item?"
INVERSE = {"supersedes": "superseded_by"}


class OldItems:
    """Each situation has a domain of its own."""

    def __init__(self, store):
        self.store, self.items, self.events = store, [], []
        self._ticks = count(10)

    def _now(self):
        return f"2026-01-01 00:{next(self._ticks)}:00+00:00"

    def add(self, domain, text, kind="fact", why=None, **fields):
        id, at = f"{len(self.items) + 1:032x}", self._now()
        item = self.store.rows("experiences")[0] | {
            "id": id,
            "kind": kind,
            "domain": domain,
            "problem": text if kind == "fact" else QUESTION,
            "wrong_action": None,
            "right_action": text,
            "fingerprint": id,
            "question_key": digest(QUESTION.lower()[:-1]) if kind == "example" else None,
            "version": 1,
            "created_at": at,
            "links": [],
            **fields,
        }
        self.items.append(item)
        self._note(item, "created", None, at, why)
        return item

    def _note(self, item, action, before, at, why=None):
        first = self.store.rows("events")[0]
        after = {name: item.get(name, x) for name, x in first["after"].items()}
        own = {"experience_id": item["id"], "version": item["version"], "action": action}
        self.events.append(
            first | own | {"before": before, "after": after, "created_at": at, "reason": why}
        )

    def reworded(self, item):
        item["version"] += 1
        self._note(item, "edited", {"right_action": "Another figure"}, self._now())

    def link(self, newer, older, kind="conflicts", reason=None):
        for one, other, seen_as in ((newer, older, kind), (older, newer, INVERSE.get(kind, kind))):
            one["links"] = [{"id": other["id"], "kind": seen_as, "learned": reason == "conflict"}]
        if reason:
            given = {"code": reason, "detail": "Why it waits.", "other_id": older["id"]}
            newer.update(in_review=True, review_reasons=[given])

    def upgraded(self):
        workspace = self.store.rows("workspaces")[0]
        for item in self.items:
            item["revision"] = workspace["revision"] = workspace["revision"] + 1
        self.store.lines += [["experiences", x] for x in self.items]
        self.store.lines += [["events", x] for x in self.events]
        return self.store.upgraded()

    def export(self):
        first = json.loads((FOLDERS["0011"] / "export.jsonl").read_bytes().splitlines()[1])
        return "\n".join(
            json.dumps(
                {name: item.get(name, x) for name, x in first.items()}
                | {"pinned": item["pinned"], "only_for": item["only_for"]}
                | {"history": [x for x in self.events if x["experience_id"] == item["id"]]}
            )
            for item in self.items
        )


@pytest.fixture
def old(unmigrated, start):
    return OldItems(OldStore("0011", unmigrated, start))


def with_every_conflict(old):
    """By domain: what is served, and what is in review with its reasons."""

    def pair(domain, kinds=("fact", "fact"), older=None, **newer):
        first = old.add(domain, "7 days", kinds[0], **older or {})
        return old.add(domain, "15 days", kinds[1], **newer), first

    old.link(*pair("open"), reason="conflict")
    old.link(*(edited := pair("edited")), reason="conflict")
    old.reworded(edited[1])
    old.link(*pair("kinds", ("example", "fact")))
    old.link(*pair("inferred", ("fact", "lesson"), reviewed=False), reason="conflict")
    old.link(*pair("pinned", ("lesson", "fact"), {"pinned": True}, reviewed=False))
    old.link(*pair("back", ("example", "fact")), "supersedes")
    off = {"status": "rejected", "reviewed": False}
    old.link(*pair("staff", older=off, reviewed=False), "supersedes", "replaced")
    claim, fact = pair("claim", status="pending", reviewed=False)
    old.link(claim, fact, reason="conflict")
    claim["links"], fact["links"] = [], []
    pair("answers", ("example", "example"), only_for="buyer")
    old.reworded(pair("reworded", ("example", "example"), only_for="buyer")[1])
    old.link(old.add("us", "15 days"), old.add("eu", "7 days"))
    replaced = {"15 days": ["replaced"]}
    return {
        "open": (["15 days"], replaced),
        "edited": (["7 days"], {"7 days": ["replaced"]}),
        "kinds": (["15 days"], replaced),
        "inferred": (["7 days"], {"7 days": ["replaced"]}),
        "pinned": (["7 days"], {"15 days": ["conflict"]}),
        "back": (["15 days", "7 days"], {}),
        "staff": (["15 days"], replaced),
        "claim": (["7 days"], {"15 days": ["conflict"]}),
        "answers": (["15 days"], {}),
        "reworded": (["7 days"], {"7 days": ["replaced"]}),
        "us": (["15 days"], {}),
        "eu": (["7 days"], {}),
    }


def served(app, domain):
    reply = eventually(lambda: not (x := app.retrieve(QUESTION, domain=domain))["degraded"] and x)
    ours = [x for part in ("facts", "examples", "experiences") for x in reply[part]]
    return sorted(days for days in ("7 days", "15 days") for x in ours if days in json.dumps(x))


@pytest.mark.parametrize("way", ["store", "export"])
def test_the_rule_decides_what_was_open(old, request, way):
    expected = with_every_conflict(old)
    admin = old.upgraded() if way == "store" else request.getfixturevalue("admin")
    if way == "export":
        assert admin.ok("POST", "/import", content=old.export())["imported"] == len(old.items)
        assert "change_id" not in admin.ok("POST", "/import", content=old.export())
    admin.rules(holdout_rate=0)
    app, queue = admin.colleague("app", "buyer"), admin.queue()

    def waiting(domain):
        theirs = (x for x in queue if x["domain"] == domain)
        return {x["right_action"]: [y["code"] for y in x["reasons"]] for x in theirs}

    assert {domain: (served(app, domain), waiting(domain)) for domain in expected} == expected
    [newer] = (x for x in queue if x["domain"] == "staff")
    admin.send_json(f"/review/{newer['id']}", decision="reject")
    assert served(app, "staff") == ["7 days"]
    [older] = admin.lessons(kind="fact", domain="staff", status="active")
    records = map(json.loads, admin.get("/export").text.splitlines()[1:])
    assert next(x["believed"] for x in records if x["id"] == older["id"])


def test_an_old_teaching_is_undone_without_what_only_cites_its_run(old):
    taught = old.add("taught", "15 days", "example", "A reviewer taught it", run_id="late")
    by_hand = old.add("taught", "7 days", run_id="late")
    admin = old.upgraded()
    assert admin.read("/changes", experience_id=by_hand["id"])["items"] == []
    [change] = admin.read("/changes", experience_id=taught["id"])["items"]
    admin.send_json(f"/changes/{change['id']}/undo")
    assert (change["action"], served(admin, "taught")) == ("taught", ["7 days"])
