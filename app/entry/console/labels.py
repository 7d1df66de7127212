"""What the console calls the service's codes. Each has its Chinese in locales/zh.po."""

STATUSES = {
    "active": "Active",
    "pending": "Waiting",
    "archived": "Archived",
    "rejected": "Rejected",
    "deleted": "Deleted",
}
REFLECTION_STATUSES = {
    "queued": "Queued",
    "running": "Running",
    "done": "Done",
    "skipped": "Skipped",
    "failed": "Failed",
}
VERDICTS = {"helps": "Helps", "harms": "Harms", "undecided": "Undecided"}
TRIAL_VERDICTS = {
    "helps": "Helps",
    "no_effect": "No effect",
    "breaks": "Breaks good runs",
    "inconclusive": "Inconclusive",
}
MOMENTS = {
    "case": "Its own case",
    "good_run": "A good run",
    "other_case": "Another case",
    "example": "An example",
    "question": "A logged question",
}
MISTAKES = {
    "open": "Not fixed yet",
    "fixed": "Fixed",
    "not_served": "Came back: the fix was not served",
    "not_followed": "Came back: the fix was not followed",
}
ROLES = {"app": "App", "reviewer": "Reviewer", "admin": "Admin"}
TRIGGERS = {"written": "Written", "learned": "Learned", "counter": "Counter-example"}
LINKS = {
    "goes_with": "Goes with",
    "supersedes": "Supersedes",
    "took_in": "Took in",
    "superseded_by": "Superseded by",
    "conflicts": "Conflicts with",
    "distinct": "Unrelated to",
}
STEPS = {
    "system": "Prompt",
    "user": "User",
    "assistant": "Agent",
    "tool": "Tool",
    "log": "Log",
    "evaluation": "Evaluation",
    "feedback": "Feedback",
    "gap": "Left out",
}
ACTIONS = {
    "created": "Created",
    "edited": "Edited",
    "approved": "Approved",
    "rejected": "Rejected",
    "held": "Put on hold",
    "undone": "Undone",
    "deleted": "Deleted",
    "restored": "Restored",
    "feedback": "Feedback",
    "evidence": "Seen again",
    "decayed": "Decayed",
    "archived": "Archived",
    "trigger": "Triggers changed",
    "linked": "Links changed",
    "merged": "Merged",
    "unmerged": "Merge undone",
    "tried": "Passed its trial",
    "expired": "Expired",
    "erased": "Run erased",
}
FIELDS = {
    "problem": "When",
    "wrong_action": "Don't",
    "right_action": "Do",
    "source_query": "What the user asked",
    "scene": "Scene",
    "domain": "Domain",
    "tool": "Tool",
    "parameters": "Parameters",
    "confidence": "Confidence",
    "guards": "Matters before these tools",
    "expires_at": "Valid until (UTC)",
    "pinned": "In every prompt",
    "only_for": "Served to",
    "status": "Status",
}
KINDS = {"lesson": "Lesson", "fact": "Fact", "example": "Example", "correction": "Correction"}
# By kind, the fields that hold its wording. A lesson has them all.
WORDING_OF = {
    "fact": {"problem": "Fact"},
    "example": {"problem": "Question", "right_action": "Answer"},
}
DECISIONS = {
    "served": "Served",
    "not_relevant": "Not relevant enough",
    "ruled_out": "Marked irrelevant for this question, or about another error code",
    "selector_declined": "The selector found that it does not apply",
    "domain_first": "The domain's own lesson comes first",
    "near_copy": "Says the same as one that is served",
    "no_room": "No place was left",
    "conflict": "Contradicts one that is served",
    "pending": "It is waiting for review",
    "expired": "Its date has passed",
    "archived": "It is archived",
    "rejected": "It was rejected",
    "other_domain": "It belongs to another domain",
    "other_scene": "It belongs to another scene",
}
INJECT_AT = {"system": "In the system prompt", "last_message": "After the last question"}
SELECTOR = {"off": "Off", "teach": "Teach in the background", "inline": "Decide at once"}
NOTICES = {
    "saved": "Saved.",
    "edited": "Saved:",
    "masked": "Saved, but with a placeholder where it had a secret or personal data:",
    "active": "Approved:",
    "rejected": "Rejected:",
    "archived": "Archived:",
    "restored": "Restored:",
    "undone": "Undone:",
    "deleted": "Moved to the bin:",
    "purged": "The lesson is gone for good.",
    "retired": "The first takes the place of the others, which are retired:",
    "linked": "Linked:",
    "unlinked": "The link is removed:",
    "merged": "Merged. Removing the link on the lesson's page brings the other back.",
    "unmerged": "The merge is undone.",
    "kept": "They all stay.",
    "trigger_added": "The question is added to its triggers.",
    "trigger_removed": "The question is removed from its triggers.",
    "scene_added": "The scene is added, and its lessons have moved into it.",
    "dismissed": "Dismissed.",
    "looked": "The suggestions are up to date.",
    "suggestion_open": "The suggestion is open again.",
    "suggestion_applied": "The suggestion is marked as applied.",
    "suggestion_dismissed": "The suggestion is dismissed. It is listed at the end of this page.",
    "measuring": "The holdout has begun. One conversation in five now goes without lessons. Rules can end it.",
    "queued": "Queued.",
    "revoked": "The key is revoked.",
    "trusted": "From now on, its users' corrections go live without review.",
    "untrusted": "From now on, its users' corrections wait for review.",
    "connected": "Dify answered, and the connection is saved.",
    "disconnected": "The connection is removed.",
    "nothing": "Tick at least one lesson first.",
    "none_done": "Nothing was changed.",
    "sent_before": "That form had been sent already, so nothing was done twice.",
}
UNDOABLE = (
    "edited",
    "masked",
    "active",
    "rejected",
    "archived",
    "restored",
    "deleted",
    "retired",
    "linked",
    "unlinked",
)
MISSED = {
    "gone": "Left out, since it has been deleted:",
    "changed": "Left out, since someone has changed it or another says the same:",
}
KEEP_TEXT = {"all": "Of every run", "reflected": "Only of runs that are reflected on"}
RULES = {
    "Serving": {
        "shadow_mode": ("Shadow mode", "Learn and log what would be served, but serve nothing."),
        "holdout_rate": (
            "Holdout",
            "The share of conversations that go without a lesson, to measure it. Try 0.2.",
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
        "selector_sample_rate": (
            "Selector's sample",
            "The share of unsure retrievals that it judges in the background.",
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
        "daily_token_budget": (
            "Tokens a day",
            "Past this, reflections wait for midnight UTC. Hints and the selector stop at half.",
        ),
        "review_all": ("Review everything", "Every lesson that a model wrote waits for a person."),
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
        "trace_retention_days": (
            "Days for text",
            "After this what was said in a run is deleted.",
        ),
        "case_retention_days": (
            "Days for cases",
            "After this the moment of a mistake can't be replayed.",
        ),
        "log_retention_days": ("Days for logs", "After this the run and its outcome are deleted."),
    },
}
RULE_NAMES = {name: title for rules in RULES.values() for name, (title, _) in rules.items()} | {
    "dimensions": "Your own checks"
}
