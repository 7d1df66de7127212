"""Stores in memory that propose candidates as the indexes do, and the cases that they give."""

import random
from collections import defaultdict
from dataclasses import dataclass

import corpus
import numpy as np

from app.adapters.embeddings import local_model
from app.adapters.vectors import unit
from app.core.knowledge import kinds, triggers
from app.core.knowledge.models import Item
from app.core.traces.formats import read_steps
from app.core.workspaces.rules import Rules
from app.features.serving.situations import situation_of
from app.kit.text import as_text, simplified
from app.kit.words import says_something
from app.search import lookups
from app.search.scoring import relevance
from app.search.scoring.calibration import PROBES, calibrate
from app.search.scoring.features import CANDIDATES, Meaning, measure
from app.search.scoring.situation import Situation, ToolCall

RULES = Rules()


class Embeddings(Meaning):
    def __init__(self, model_name):
        self.model = local_model.LocalModel(local_model.prepare(model_name), workers=2)
        super().__init__({}, calibrate(self.model.embed(PROBES)))

    def add(self, texts):
        if new := sorted(set(texts) - self.vectors.keys()):
            vectors = self.model.embed(list(map(simplified, new)))
            self.vectors.update(zip(new, vectors, strict=True))


@dataclass
class Case:
    kind: str
    situation: Situation
    ids: list
    candidates: list
    features: list
    right: list
    wrong: list
    answerable: bool

    def served(self, weights):
        found = relevance.judge(self.situation, self.candidates, self.features, weights)
        best = sorted(range(len(found)), key=lambda i: -found[i].score)[: RULES.top_k]
        return [i for i in best if found[i].score >= RULES.relevance_floor]


def candidates_of(entries, hints):
    """By id. `hints` gives an entry's texts, each with its kind."""
    found = {}
    for entry in entries:
        lesson = Item(
            body=kinds.body_of("lesson", entry), triggers=[], source_query=entry.get("source_query")
        )
        for text, kind in hints(entry):
            triggers.add(lesson, text, kind, cap=RULES.max_triggers)
        found[entry["id"]] = lookups.as_candidate(lesson)
    return found


def written_hints(entry):
    kinds = {"triggers": "written", "counter_examples": "counter"}
    return [(text, kind) for field, kind in kinds.items() for text in entry.get(field, ())]


class Store:
    def __init__(self, candidates, meaning):
        self.candidates, self.ids, self.meaning = candidates, list(candidates), meaning
        self.holders = defaultdict(list)
        for at, candidate in enumerate(candidates.values()):
            for keyword in lookups.lesson_keywords(candidate):
                self.holders[keyword].append(at)
        if meaning:
            lessons = candidates.values()
            meaning.add(
                t for c in lessons for t in (*c.phrases, *c.counter_examples, c.right_action)
            )
            means = [np.mean([meaning.vectors[text] for text in c.phrases], 0) for c in lessons]
            self.centres = unit(np.stack(means))

    def _best(self, scores, count):
        return [self.ids[at] for at in np.argsort(-scores)[:count] if scores[at]]

    def propose(self, situation):
        nearest, scores = [], np.zeros(len(self.ids))
        if self.meaning:
            room = CANDIDATES - lookups.room_for_keywords(situation)
            vectors = lookups.situation_vectors(situation, self.meaning.vectors)
            nearest = lookups.interleaved(self._best(self.centres @ v, room) for v in vectors)[
                :room
            ]
        for keyword, weight in lookups.situation_keywords(situation).items():
            if holders := self.holders.get(keyword):
                scores[holders] += weight * np.log1p(len(self.ids) / len(holders))
        return list(dict.fromkeys(nearest + self._best(scores, CANDIDATES - len(nearest))))

    def ask(self, row, situation):
        ids = self.propose(situation)
        ids = [id for id in ids if not relevance.is_ruled_out(situation, self.candidates[id])]
        candidates = [self.candidates[id] for id in ids]
        return Case(
            row["kind"],
            situation,
            ids,
            candidates,
            measure(situation, candidates, self.meaning),
            right=[id in row["relevant"] for id in ids],
            wrong=[id not in row["relevant"] + row.get("acceptable", []) for id in ids],
            answerable=any(id in self.candidates for id in row["relevant"]),
        )


def situation_in(row):
    call = row.get("tool_call")
    call = call and ToolCall(call["name"], as_text(call["arguments"]))
    return situation_of(read_steps(row.get("messages")), row.get("query"), tool_call=call)


def cases_of(sets, meaning, weights):
    """Lists of cases, by set, phase and the size of the store."""
    made_up = [lesson | {"id": f"made-up-{n}"} for n, lesson in enumerate(corpus.lessons(10_000))]
    filler, groups = candidates_of(made_up, lambda _: ()), {}
    for data in sets:
        asked = [(row, situation_in(row)) for row in data.rows]
        if meaning:
            meaning.add(text for _, s in asked for text in (*s.passages, *s.sentences))
        found = (
            _moment_cases(data, asked, meaning, filler)
            if data.has_moments
            else _question_cases(data, asked, meaning, weights)
        )
        groups |= {(data, phase, size): cases for phase, size, cases in found}
    return groups


def _moment_cases(data, asked, meaning, filler):
    for phase, hints in (("bare", lambda _: ()), ("hinted", written_hints)):
        candidates, chance = candidates_of(data.entries, hints), random.Random(0)
        own, large = Store(candidates, meaning), Store(candidates | filler, meaning)
        yield phase, "own", [own.ask(*item) for item in asked]
        yield phase, "10,000", [large.ask(*item) for item in asked]
        yield phase, "1-2", [_few(own, *item, chance).ask(*item) for item in asked]


def _few(store, row, situation, chance):
    """A store of a right lesson, of one of the nearest wrong ones, or of both."""
    harmless = row["relevant"] + row["acceptable"]
    wrong = [id for id in (*store.propose(situation), *store.ids) if id not in harmless]
    right, near = row["relevant"][:1], [chance.choice(wrong[:3])]
    ids = chance.choice([right or near, near, right + near])
    return Store({id: store.candidates[id] for id in ids}, store.meaning)


def _question_cases(data, asked, meaning, weights):
    """Every question before any feedback, and the second half after feedback on the first."""
    store, half = Store(candidates_of(data.entries, lambda _: ()), meaning), len(asked) // 2
    yield "cold", "own", [store.ask(*item) for item in asked]
    taught = defaultdict(list)
    for row, situation in asked[:half]:
        case = store.ask(row, situation)
        for i in case.served(weights) if says_something(situation.request) else ():
            id = case.ids[i]
            taught[id].append((situation.request, "learned" if case.right[i] else "counter"))
            changed = [entry for entry in data.entries if entry["id"] == id]
            updated = candidates_of(changed, lambda entry: taught[entry["id"]])
            store = Store(store.candidates | updated, meaning)
    yield "learned", "own", [store.ask(*item) for item in asked[half:]]
