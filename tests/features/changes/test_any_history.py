"""Whatever people write, edit, approve and undo, each audience gets what the rule gives it."""

import os
import random
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import count, product

import pytest
import sqlalchemy as sa

from app.core.knowledge.models import Item
from app.features.knowledge import decay
from app.kit.clock import now
from tests.support.policies import figures_served, knows_policies

QUESTION = "How much may a hotel cost a night?"
APPS, USERS = ("desk", "shop"), ("ann", "bo")
STEPS = 24
# TEST_HISTORIES=200 makes a long run.
SEEDS = range(int(os.environ.get("TEST_HISTORIES", "3")))


def wording(kind, figure, dice):
    if kind == "fact":
        return {"text": f"A hotel may cost {figure} a night"}
    if kind == "example":
        question = dice.choice([QUESTION, "How much can a hotel cost per night?"])
        return {"question": question, "answer": f"Up to {figure}."}
    return {
        "problem": "The user asks how much a hotel may cost a night",
        "right_action": f"Say that a hotel may cost up to {figure}",
    }


@dataclass
class Story:
    """It keeps its own account of who said what when, to set against what is served."""

    service: object
    admin: object
    clients: dict
    dice: random.Random
    # By item id: whether it is believed, when it was said, its figure, and its user.
    said: dict = field(default_factory=dict)
    clock: count = field(default_factory=count)
    figures: count = field(default_factory=lambda: count(100))

    def items(self, *statuses):
        every = (x for kind in ("fact", "example", "lesson") for x in self.admin.lessons(kind=kind))
        return sorted((x for x in every if x["status"] in statuses), key=lambda x: x["id"])

    def any_of(self, *statuses):
        return self.dice.choice(self.items(*statuses) or [None])

    def write(self):
        writer, figure = self.dice.choice(["admin", "admin", *APPS]), next(self.figures)
        kind = self.dice.choice(["fact", "fact", "example", "lesson"])
        fields = wording(kind, figure, self.dice)
        if writer == "admin":
            fields["only_for"] = self.dice.choice([None, None, *APPS])
            fields["pinned"] = kind == "lesson" and self.dice.random() < 0.3
        if (writer != "admin" or fields["only_for"]) and self.dice.random() < 0.3:
            fields["for_user"] = self.dice.choice(USERS)
        if self.dice.random() < 0.25:
            fields["expires_at"] = "2099-01-01"
        item = self.clients.get(writer, self.admin).send_json("/experiences", kind=kind, **fields)
        self.said[item["id"]] = writer != "shop", next(self.clock), figure, fields.get("for_user")

    def edit(self):
        if item := self.any_of("active", "pending"):
            self.admin.edit(item, **wording(item["kind"], figure := next(self.figures), self.dice))
            self.said[item["id"]] = True, next(self.clock), figure, self.said[item["id"]][3]

    def approve(self):
        if item := self.dice.choice(self.admin.queue() or [self.any_of("rejected")]):
            self.admin.send_json(f"/review/{item['id']}", decision="approve")
            if item["status"] != "active" or not self.said[item["id"]][0]:
                self.said[item["id"]] = True, next(self.clock), *self.said[item["id"]][2:]

    def reject(self):
        if item := self.any_of("active", "pending"):
            self.admin.send_json(f"/review/{item['id']}", decision="reject")

    def let_one_expire(self):
        for item in [x for x in self.items("active") if x["expires_at"]][:1]:
            over = sa.update(Item).filter_by(id=item["id"])
            self.service.sql(over.values(expires_at=now() - timedelta(seconds=1)))
            workspace_id = self.service.workspace_id(self.admin.workspace)
            decay.hold_expired(self.service.rt.db, workspace_id)

    def last_change(self):
        return next((x["id"] for x in self.admin.read("/changes", limit=1)["items"]), None)

    def prompts(self):
        """The figures that each audience is served, once they have been checked against the rule."""
        self.service.finish_jobs("compare")
        on, served = self.items("active"), {}
        for app, user in product(APPS, USERS):
            served[app, user] = figures_served(self.clients[app], QUESTION, user=user)
            theirs = [self.said[x["id"]] for x in on if x["only_for"] in (None, app)]
            best = sorted(x[:3] for x in theirs if x[3] in (None, user))[-1:]
            assert served[app, user] == {figure for *_, figure in best}, (app, user)
        return served


@pytest.mark.database
@pytest.mark.parametrize("seed", SEEDS)
def test_the_rule_holds_after_any_history_and_an_undo_gives_the_prompts_back(
    service, llm, admin, seed
):
    admin.rules(write_hints=False, reflect_sample_rate=0)
    llm.compare = knows_policies
    clients = {name: admin.colleague("app", name, trusted=name == "desk") for name in APPS}
    story = Story(service, admin, clients, dice := random.Random(seed))
    acts = [
        *[story.write] * 4,
        *[story.edit, story.approve] * 2,
        story.reject,
        story.let_one_expire,
    ]
    before = story.prompts()
    for _ in range(STEPS):
        known, last = dict(story.said), story.last_change()
        dice.choice(acts)()
        after = story.prompts()
        # Now and then the undo is undone in its turn.
        while (change := story.last_change()) != last and dice.random() < 0.35:
            admin.send_json(f"/changes/{change}/undo")
            story.said, known, before, after = known, story.said, after, before
            assert story.prompts() == after
        before = after
