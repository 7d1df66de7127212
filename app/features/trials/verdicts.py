"""What a trial's attempts come to, in a word and in plain sentences. Pure functions."""

from collections.abc import Sequence

from app.features.trials.schemas import Counts, MomentOut, TrialVerdict
from app.kit.messages import say, sentences

# The moments that a lesson was not written for, and must not break.
NEIGHBOURS = ("good_run", "other_case", "example")
LEAST_ACCEPTABLE = 0.75
# A model varies, so a difference of less than this share of the tries may be chance.
LEAST_GAP = 0.5


def _is_broken(moment: MomentOut) -> bool:
    """A step that the model gets wrong about as often without the lesson is not the lesson's fault."""
    bad_with, bad_without = (
        sum(attempt.acceptable is False for attempt in attempts)
        for attempts in (moment.with_lesson, moment.without_lesson)
    )
    return bool(moment.without_lesson) and bad_with - bad_without >= LEAST_GAP * len(
        moment.with_lesson
    )


def count(moments: Sequence[MomentOut], questions: int) -> Counts:
    cases, good = ([m for m in moments if m.kind in kinds] for kinds in (["case"], NEIGHBOURS))
    given = [attempt for case in cases for attempt in case.with_lesson]
    judged = (a for m in (*cases, *good) for a in (*m.with_lesson, *m.without_lesson))
    return Counts(
        cases=len(cases),
        tries=len(given),
        mistakes_without=sum(bool(a.repeats_mistake) for c in cases for a in c.without_lesson),
        mistakes_with=sum(bool(attempt.repeats_mistake) for attempt in given),
        acceptable_with=sum(bool(attempt.acceptable) for attempt in given),
        good_runs=len(good),
        broken=sum(map(_is_broken, good)),
        unjudged=sum(attempt.acceptable is None for attempt in judged),
        questions=questions,
    )


def _came_back(counts: Counts) -> bool:
    return counts.mistakes_without >= max(LEAST_GAP * counts.tries, 1)


def verdict(counts: Counts) -> TrialVerdict:
    if counts.broken:
        return "breaks"
    if not _came_back(counts) or counts.unjudged:
        return "inconclusive"
    is_mended = counts.acceptable_with >= LEAST_ACCEPTABLE * counts.tries
    gap = counts.mistakes_without - counts.mistakes_with
    return "helps" if is_mended and gap >= LEAST_GAP * counts.tries else "no_effect"


def _on_cases(counts: Counts) -> list[str]:
    tries, without, given = counts.tries, counts.mistakes_without, counts.mistakes_with
    if not counts.cases:
        return [
            say("It has no case, so the trial can't show that it helps."),
            say("Logged questions that it would match: {count}.", count=counts.questions),
        ]
    said: list[str] = [
        say(
            "Without it the mistake came back {without} of {tries} times; with it, {given} of {tries}.",
            without=without,
            given=given,
            tries=tries,
        )
    ]
    if not _came_back(counts):
        return [*said, say("So the trial shows nothing.")]
    if others := tries - given - counts.acceptable_with:
        said.append(
            say(
                "With it, {count} of {tries} steps were not acceptable for another reason.",
                count=others,
                tries=tries,
            )
        )
    return said


def summary(counts: Counts) -> str:
    said, good = _on_cases(counts), counts.good_runs
    if counts.broken:
        said.append(say("It broke {count} of {good} good runs.", count=counts.broken, good=good))
    elif good:
        said.append(say("Good runs replayed: {good}. It broke none.", good=good))
    else:
        said.append(say("No good run that it would be served in was replayed."))
    if counts.unjudged:
        said.append(
            say("Steps that the evaluator could not judge: {count}.", count=counts.unjudged)
        )
    if counts.mistakes_without:
        said.append(
            say("A lesson's own case flatters it, since it was written for that very moment.")
        )
    return sentences(*said)
