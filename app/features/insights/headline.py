"""Says in plain words whether a workspace's lessons help, or what is missing to tell."""

from app.features.feedback.effect import Overall
from app.kit.messages import say, sentences


def _verdict(overall: Overall) -> str:
    given = round(100 * overall.shown_succeeded / overall.shown)
    without = min(max(given - round(100 * (overall.lift or 0)), 0), 100)
    rates = say(
        "{given} of 100 conversations go well with them, and {without} without.",
        given=given,
        without=without,
    )
    return (
        say("Lessons help: {rates}", rates=rates)
        if overall.verdict == "helps"
        else say("Lessons do harm: {rates}", rates=rates)
    )


def _what_is_missing(overall: Overall, *, is_measuring: bool) -> str:
    if not is_measuring:
        return say(
            "Nobody knows yet whether lessons help: "
            "that takes a holdout, which keeps them from a share of conversations."
        )
    if overall.uneven:
        return say(
            "Whether lessons help can't be told: outcomes are reported more often on one side of the holdout."
        )
    if not overall.shown + overall.withheld:
        return say("No conversation has matched a lesson since the holdout began.")
    if not overall.has_outcomes:
        return say("Whether lessons help can't be told yet: no rating or complaint has come in.")
    return say(
        "It is too early to say whether lessons help: roughly {more:,} more conversations "
        "with a lesson would show a difference of {lift} in 100.",
        more=overall.more_needed,
        lift=round(100 * (overall.detectable or 0)),
    )


def headline(overall: Overall, harmful: int, *, is_measuring: bool) -> str:
    is_decided = overall.verdict != "undecided"
    finding = (
        _verdict(overall) if is_decided else _what_is_missing(overall, is_measuring=is_measuring)
    )
    harm = say("Lessons withdrawn because they harm: {count}.", count=harmful)
    return sentences(finding, harm if harmful else None)
