"""What the console calls the service's codes. Each has its Chinese in locales/zh.po."""

STATES = {
    "active": "On",
    "pending": "Waiting",
    "archived": "Off",
    "rejected": "Off",
    "deleted": "In the bin",
}
LEARNING_STATES = {
    "queued": "In line",
    "running": "Under way",
    "done": "Done",
    "skipped": "Skipped",
    "failed": "Failed",
}
RESULTS = {"passed": "Passed", "failed": "Failed", "unjudged": "Could not tell"}
# By the source of a verdict and its outcome.
REACTIONS = {
    "rating": {
        "failure": "The user disliked this answer.",
        "success": "The user liked this answer.",
    },
    "complaint": {"failure": "The user corrected this answer."},
    "follow_up": {"failure": "The user had to ask again."},
    "caller": {"failure": "The app reported a failure.", "success": "The app reported a success."},
    "trace": {"failure": "Something failed on the way to this answer."},
    "reflection": {"failure": "The model found a mistake here."},
    "reviewer": {
        "failure": "Your team marked this as wrong.",
        "success": "Your team marked this as right.",
    },
}
VERDICTS = {"helps": "Helps", "harms": "Harms", "undecided": "Undecided"}
TRIAL_VERDICTS = {
    "helps": "Helps",
    "no_effect": "No effect",
    "breaks": "Spoils good answers",
    "inconclusive": "Could not tell",
}
MOMENTS = {
    "case": "Its own mistake",
    "good_run": "A good answer",
    "other_case": "Another mistake",
    "example": "An example",
    "question": "A user's question",
}
MISTAKES = {
    "open": "Not fixed yet",
    "unproven": "Its fix is on, and not seen to work yet",
    "fixed": "Fixed",
    "not_served": "Came back: the app was not given the fix",
    "not_followed": "Came back: the app ignored the fix",
}
ROLES = {"app": "App", "reviewer": "Reviewer", "admin": "Admin"}
TRIGGERS = {"written": "Written", "learned": "Learned", "counter": "Should not find it"}
LINKS = {
    "goes_with": "Goes with",
    "supersedes": "Replaces",
    "took_in": "Took in",
    "superseded_by": "Replaced by",
    "conflicts": "Contradicts",
    "distinct": "Unrelated to",
}
STEPS = {
    "system": "The app's instructions",
    "user": "User",
    "assistant": "App",
    "tool": "Tool",
    "log": "Log",
    "evaluation": "Evaluation",
    "feedback": "Feedback",
    "gap": "Left out",
}
# Each takes the name of whoever did it.
ACTIONS = {
    "created": "{} added it.",
    "edited": "{} edited it.",
    "approved": "{} turned it on.",
    "rejected": "{} turned it off.",
    "held": "{} sent it to review.",
    "undone": "{} undid a change.",
    "deleted": "{} moved it to the bin.",
    "restored": "{} brought an earlier version back.",
    "feedback": "An answer that had it was rated.",
    "evidence": "Another conversation taught the same.",
    "decayed": "It has not been used for a while, and counts for less.",
    "archived": "{} turned it off.",
    "trigger": "{} changed the questions that find it.",
    "linked": "{} changed its links.",
    "checked": "It was checked against the app's new instructions.",
    "merged": "{} merged it with another.",
    "unmerged": "{} undid a merge.",
    "tried": "It passed its test.",
    "expired": "Its last day has passed.",
    "erased": "A conversation that taught it was erased.",
}
CHANGES = {
    "created": "{} added this.",
    "edited": "{} edited this.",
    "approved": "{} turned this on.",
    "rejected": "{} turned this off.",
    "archived": "{} turned this off.",
    "held": "{} sent this to review.",
    "deleted": "{} moved this to the bin.",
    "restored": "{} brought an earlier version back.",
    "trigger": "{} changed the questions that find it.",
    "linked": "{} said how these go together.",
    "replaced": "{} put the first in place of the others.",
    "merged": "{} merged these.",
    "imported": "{} imported a file.",
    "checked": "An app's new instructions touch these.",
    "taught": "Your team corrected an answer.",
    "learned": "The model learned this.",
    "withdrawn": "Whoever had said this took it back.",
    "undone": "{} undid a change.",
}
FIELDS = {
    "text": "Fact",
    "question": "Question",
    "answer": "Right answer",
    "expected": "Right answer",
    "comment": "What went wrong",
    "problem": "When",
    "wrong_action": "Don't",
    "right_action": "Do",
    "source_query": "What the user asked",
    "expires_at": "Last day",
    "pinned": "Give it with every question",
    "enforced": "Enforced",
    "only_for": "Given to",
    "pattern": "Pattern",
    "note": "Reason",
}
ADVANCED_FIELDS = {
    "scene": "Scene",
    "domain": "Domain",
    "for_user": "Only for one user",
    "tool": "Tool",
    "parameters": "Parameters",
    "confidence": "Confidence",
    "guards": "Matters before these tools",
    "check": "Its check",
}
KINDS = {"fact": "Fact", "example": "Example", "lesson": "Lesson", "correction": "Revised answer"}
# By kind, the columns that hold its wording. A lesson has them all.
WORDING_OF = {
    "fact": {"problem": "Fact"},
    "example": {"problem": "Question", "right_action": "Right answer"},
}
DECISIONS = {
    "served": "Given",
    "not_relevant": "It does not fit the question well enough",
    "ruled_out": "It was marked as not for this question, or is about another error code",
    "selector_declined": "The model found that it does not apply",
    "domain_first": "A lesson of this part of the business comes first",
    "near_copy": "It says the same as one that is given",
    "no_room": "No place was left",
    "conflict": "Something else has replaced it",
    "shadow_mode": "“Watch only” is on",
    "pending": "It is waiting for review",
    "expired": "Its last day has passed",
    "archived": "It is off",
    "rejected": "It is off",
    "other_app": "It is only for another app",
    "other_step": "It was taught on another step of the app",
    "other_domain": "It is for another part of the business",
    "other_scene": "It is for another kind of task",
}
INJECT_AT = {"system": "In the system prompt", "last_message": "After the last question"}
SELECTOR = {"off": "Off", "inline": "Decide at once"}
NOTICES = {
    "saved": "Saved.",
    "added": "Saved:",
    "pinned": "From now on it is given with every question:",
    "enforced": "From now on it is enforced:",
    "unenforced": "It is no longer enforced:",
    "checked": "Its check is saved:",
    "edited": "Saved:",
    "masked": "Saved, but with a placeholder where it had a secret or personal data:",
    "active": "It is on now:",
    "rejected": "It is off now:",
    "archived": "It is off now:",
    "restored": "Brought back:",
    "undone": "Undone:",
    "deleted": "Moved to the bin:",
    "purged": "It is gone for good.",
    "retired": "Replaced:",
    "corrected": "Your correction is saved. Press “Ask again” to see the new answer.",
    "kept_answer": "The answer is kept as an example.",
    "answered": "Your answer is saved as an example, with a test.",
    "taken_back": "Undone. What you said of this answer no longer counts.",
    "test_added": "The test is added.",
    "test_deleted": "The test is removed.",
    "model_added": "The model answered, and is saved.",
    "removed": "Removed.",
    "linked": "Linked:",
    "unlinked": "The link is removed:",
    "merged": "Merged:",
    "unmerged": "The merge is undone.",
    "kept": "They all stay.",
    "trigger_added": "The question is added.",
    "trigger_removed": "The question is removed.",
    "scene_added": "The scene is added, and its lessons have moved into it.",
    "dismissed": "Dismissed.",
    "looked": "The suggestions are up to date.",
    "suggestion_open": "The suggestion is open again.",
    "suggestion_applied": "The suggestion is marked as applied.",
    "suggestion_dismissed": "The suggestion is dismissed. It is listed at the end of this page.",
    "measuring": "The experiment has begun. You can end it under Settings, Advanced.",
    "queued": "The model will try again.",
    "revoked": "The key no longer works.",
    "connected": "Dify answered, and the connection is saved.",
    "nothing": "Tick at least one first.",
    "none_done": "Nothing was changed.",
    "sent_before": "That form had been sent already, so nothing was done twice.",
}
# After these, the person is shown what the item would replace.
NOTICES["answered_masked"] = NOTICES["masked"]
ANSWERED = ("answered", "answered_masked")
SAVED = ("added", "edited", "masked", "active", "restored", "corrected", "kept_answer", *ANSWERED)
MISSED = {
    "gone": "Left out, since it is in the bin:",
    "changed": "Left out, since someone has changed it or another says the same:",
}
KEEP_TEXT = {"all": "Of every run", "reflected": "Only of runs that are reflected on"}
COMMON_RULES = {
    "review_all": (
        "Review everything",
        "Whatever the model learns waits until a person approves it.",
    ),
    "daily_token_budget": (
        "Tokens a day for learning",
        "A token is about a word, and is what a model is paid by. Past this, learning waits for the next day (UTC).",
    ),
    "trace_retention_days": (
        "Days to keep conversations",
        "After this their text is erased. What they taught stays.",
    ),
    "shadow_mode": ("Watch only", "Go on learning, but give the apps nothing."),
}
ADVANCED_RULES = {
    "Serving": {
        "holdout_rate": (
            "Experiment (holdout)",
            "The share of conversations that go without a lesson, to measure it. Try 0.2. 0 ends it.",
        ),
        "top_k": ("Lessons in a prompt", "The most that one prompt gets."),
        "fact_token_budget": (
            "Tokens for facts",
            "All facts are served while they fit. A weak model does better with about 300.",
        ),
        "max_examples": ("Examples in a prompt", "The most that one prompt gets."),
        "relevance_floor": (
            "Relevance floor",
            "Higher means fewer wrong lessons, and more missed ones.",
        ),
        "domain_confidence": (
            "Trust in a domain",
            "A domain's lesson this confident keeps general ones out.",
        ),
        "max_triggers": ("Triggers", "The most of each kind that a lesson keeps."),
        "inject_at": (
            "Place in the gateway",
            "For chat completions. A weak model may heed them more after the last question.",
        ),
        "write_hints": ("Example questions", "The model writes them for lessons that people add."),
        "selector": (
            "Selector",
            "Where the match is unsure, the model judges it and leaves hints.",
        ),
        "selector_seconds": ("Seconds for the selector", "How long a retrieval may wait for it."),
    },
    "Learning": {
        "reader_sample_rate": (
            "Conversations to read",
            "The share in which the model looks for corrections. 1 is all, and 0 is none.",
        ),
        "reflect_above_steps": ("Long runs", "A run with more steps than this is reflected on."),
        "reflect_sample_rate": ("Sample", "The share of ordinary runs that are reflected on."),
        "max_lessons_per_run": ("Lessons from a run", "The most that one reflection may write."),
        "trace_token_budget": ("Tokens for a trace", "A longer trace is cut, keeping its errors."),
        "trial_first": (
            "Trial first",
            "A learned lesson is served only if its trial helps and breaks nothing.",
        ),
        "promote_at_domains": (
            "Domains to be general",
            "Confirmed in this many, a lesson is proposed for all.",
        ),
    },
    "Confidence": {
        "default_confidence": ("At the start", "What a new lesson gets unless it says otherwise."),
        "review_above": ("Review above", "No lesson goes higher without a person's approval."),
        "archive_below": ("Archive below", "A lesson that falls under this is no longer served."),
        "success_step": ("Step on success", "Added when a run that adopted it succeeds."),
        "failure_step": ("Step on failure", "Taken off when a run that adopted it fails."),
        "domain_half_life_days": ("Half-life in a domain", "Days without adoption that halve it."),
        "general_half_life_days": (
            "Half-life in general",
            "The same, for lessons without a domain.",
        ),
    },
    "Checking answers": {
        "daily_refine_budget": (
            "Tokens a day for checking",
            "Once they are spent, answers go out unchecked. Leave it empty for no limit.",
        ),
        "pass_mark": ("Pass mark", "An answer that scores less, out of 100, is revised."),
        "max_revisions": ("Revisions", "The most that one answer gets."),
        "evaluator_temperature": ("Evaluator's temperature", "Low keeps its verdicts steady."),
        "call_timeout_seconds": ("Seconds for a call", "How long one call to the model may take."),
        "request_timeout_seconds": (
            "Seconds in all",
            "After this the best version so far is sent.",
        ),
    },
    "Keeping": {
        "keep_text": (
            "Text to keep",
            "Without its text, a run can't be looked up, or learned from after a later dislike.",
        ),
        "case_retention_days": (
            "Days for tests",
            "After this a test that nobody made or edited is removed.",
        ),
        "log_retention_days": ("Days for logs", "After this the run and its outcome are deleted."),
    },
}
RULE_NAMES = {
    name: title
    for rules in (COMMON_RULES, *ADVANCED_RULES.values())
    for name, (title, _) in rules.items()
} | {"dimensions": "Your own checks"}
