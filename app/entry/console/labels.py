"""What the console calls the service's codes. Each has its Chinese in zh.yml."""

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
ROLES = {"app": "App", "reviewer": "Reviewer", "admin": "Admin"}
TRIGGERS = {"written": "Written", "learned": "Learned", "counter": "Counter-example"}
LINKS = {
    "goes_with": "Goes with",
    "supersedes": "Supersedes",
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
    "deleted": "Deleted",
    "restored": "Restored",
    "feedback": "Feedback",
    "evidence": "Seen again",
    "decayed": "Decayed",
    "archived": "Archived",
    "trigger": "Triggers changed",
    "linked": "Linked",
    "merged": "Merged",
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
}
DECISIONS = {
    "served": "Served",
    "not_relevant": "Not relevant enough",
    "far_behind": "Another lesson fits far better",
    "domain_first": "The domain's own lesson comes first",
    "near_copy": "Says the same as one that is served",
    "no_room": "No place was left",
    "conflict": "Contradicts one that is served",
}
NOTICES = {
    "saved": "Saved.",
    "approve": "Approved.",
    "reject": "Rejected.",
    "restored": "Restored.",
    "deleted": "Deleted. Its history can restore it.",
    "queued": "Queued.",
    "nothing": "Tick at least one lesson first.",
}
RULES = {
    "Serving": {
        "shadow_mode": ("Shadow mode", "Learn and log what would be served, but serve nothing."),
        "holdout_rate": (
            "Holdout",
            "The share of runs that go without a lesson, to measure it. Try 0.2.",
        ),
        "top_k": ("Lessons in a prompt", "The most that one prompt gets."),
        "relevance_floor": (
            "Relevance floor",
            "Higher means fewer wrong lessons, and more missed ones.",
        ),
        "domain_confidence": (
            "Trust in a domain",
            "A domain's lesson this confident keeps general ones out.",
        ),
        "max_triggers": ("Triggers", "The most of each kind that a lesson keeps."),
    },
    "Learning": {
        "reflect_above_steps": ("Long runs", "A run with more steps than this is reflected on."),
        "reflect_sample_rate": ("Sample", "The share of ordinary runs that are reflected on."),
        "max_lessons_per_run": ("Lessons from a run", "The most that one reflection may write."),
        "trace_token_budget": ("Tokens for a trace", "A longer trace is cut, keeping its errors."),
        "daily_token_budget": ("Tokens a day", "Past this, reflections wait for midnight UTC."),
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
        "trace_retention_days": (
            "Days for traces",
            "After this a run's redacted trace is deleted.",
        ),
        "log_retention_days": ("Days for logs", "After this its queries and outcomes are deleted."),
    },
}
