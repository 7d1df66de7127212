"""Says in plain words whether a workspace's lessons help, or what is missing to tell."""

from app.features.feedback.effect import Overall


def _rates(overall: Overall) -> tuple[int, int]:
    """Of a hundred conversations, those that went well with lessons and without."""
    with_lessons = round(100 * overall.shown_succeeded / overall.shown)
    return with_lessons, min(max(with_lessons - round(100 * (overall.lift or 0)), 0), 100)


def _finding(overall: Overall, *, is_measuring: bool) -> str:
    if overall.verdict != "undecided":
        word = "help" if overall.verdict == "helps" else "do harm"
        return "Lessons {}: {} of 100 conversations go well with them, and {} without.".format(
            word, *_rates(overall)
        )
    if not is_measuring:
        return (
            "Nobody knows yet whether lessons help: "
            "that takes a holdout, which keeps them from a share of conversations."
        )
    if overall.uneven:
        return "Whether lessons help can't be told: outcomes are reported more often on one side of the holdout."
    if not overall.shown + overall.withheld:
        return "No conversation has matched a lesson since the holdout began."
    if not overall.has_outcomes:
        return "Whether lessons help can't be told yet: no rating or complaint has come in."
    return (
        f"It is too early to say whether lessons help: roughly {overall.more_needed:,} more conversations "
        f"with a lesson would show a difference of {round(100 * (overall.detectable or 0))} in 100."
    )


def headline(overall: Overall, harmful: int, *, is_measuring: bool) -> str:
    finding = _finding(overall, is_measuring=is_measuring)
    return f"{finding} Lessons withdrawn because they harm: {harmful}." if harmful else finding
