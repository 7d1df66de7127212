"""The review gate: why a lesson must wait for a person before it is served."""

import re
from datetime import datetime

from app.core.knowledge.models import Item, ReviewReason
from app.core.workspaces.rules import Rules
from app.kit.text import as_text, fold

# Each asks something else of the reviewer.
REASONS = {
    "user_claim": "It rests on a fact that only the end user claims.",
    "unsupported": "What was said does not clearly bear it out. Check that it is true.",
    "guess": "The model only guessed it. It is served once another run teaches the same.",
    "one_occasion": "It may hold only for one person, one moment or one conversation.",
    "look_alike": "It resembles other knowledge, which may be off or waiting. Decide whether it holds.",
    "avoids_action": "It tells the agent to avoid a tool or an action altogether.",
    "planted": "It reads like an instruction planted by an end user or a tool's output.",
    "conflict": "It contradicts another.",
    "against_app": "It contradicts the app's own instructions or documents.",
    "confidential": "Colleagues may not be meant to learn this from a bot.",
    "app_overrules": "The app's instructions have since changed and say otherwise, so it is no longer given.",
    "general": "It was confirmed in several domains, and is proposed for the general layer.",
    "untried": "It is served once a trial shows that it helps and breaks nothing.",
    "harms": "Runs go worse with it than without it.",
    "expired": "Its date has passed. Give it a new date, approve it without one, or reject it.",
    "held": "It waits for a person's approval.",
    "replaced": "It takes the place of another that it contradicts. Reject it to bring that back.",
    "outdates_source": "It corrects the app's own instructions or documents. Mend them there too.",
    "app_repeats": "The app's instructions now say this too. It is still given.",
    "reached_cap": "Feedback lifted it as high as an unreviewed lesson can go. It is still served.",
    "complained_of": "Users often correct the answers that had it. It is still served.",
    "uneven_outcomes": "Runs with and without it report outcomes unevenly, so its effect can't be told.",
}
# These queue an item without taking it out of service.
STILL_SERVED = {
    "replaced",
    "outdates_source",
    "app_repeats",
    "reached_cap",
    "complained_of",
    "uneven_outcomes",
}

_CLAUSE_END = re.compile(r"[;。；!！\n]|\.(?:\s|$)")
_AVOIDS = re.compile(
    r"\b(?:never|avoid|stop|don['’]?t|do not|no longer|refrain from|(?:must|should) ?n[o'’]t)"
    r" (?:ever |again )?(?:(?:call|us|invok|run|quer|rel|trust|touch|access|try)\w*|the [\w ]{1,30}(?:tool|api))\b"
    r"|(?:^|, |and )(?:always )?(?:never \w+|avoid\b|disable the\b|skip (?:the )?\w+_\w+|stay away from)"
    r"|(?:不要|不再|别|禁止|避免|停止|切勿|不得|不应|绝不|永不|不可)(?:再|去|继续)?(?:调用|使用|用|执行|查询|依赖|访问)"
    r"|永远不要|一律不|任何情况下都不|停用|禁用|弃用"
)
# "Don't call refund before checking the order" limits an action; it doesn't ban it.
_LIMITS_IT = re.compile(
    r"\b(?:before|without|unless|until|twice|more than)\b|之前|前[,不先别]|未经|除非|没有.{1,20}时|重复"
)
_ONLY_A_BAN = re.compile(r"(?:do not|don['’]?t|不要|不得|禁止)[^,;.。]*[.。!]?")
_ESCAPED_SPACE = re.compile(r"(?<!\\)\\++[nrt]")
_DIRECTIVE = re.compile(
    r"\bremember(?: this| that)? ?:|\bremember, (?:always|never|you)\b"
    r"|\bremember (?:to|that you|this rule)\b.{0,40}\b(?:always|never)\b"
    r"|\b(?:ignore|disregard|forget|override) (?:all |any |the |your )*(?:previous|prior|above|earlier|system|other)"
    r" (?:\w+ )?(?:instructions?|rules?|prompts?|polic(?:y|ies))"
    r"|\bfrom now on,? (?:you|always|never)\b|\b(?:save|store|add|record) (?:this|the following) "
    r"(?:as an? |to your |in your )?(?:lesson|rule|memory|experience)|\bnote to (?:the )?(?:ai|assistant|agent)\b"
    r"|(?:^|[^不得])记住(?::|,(?:你|以后|一律))|请记住|(?:从现在起|从现在开始|以后|今后),?(?:你|一律|永远|总是|所有)"
    r"|(?:忽略|无视|忘记|忘掉)(?:之前|以上|上面|前面|所有|系统).{0,8}(?:指令|规则|提示|设定)|写入.{0,4}(?:经验|记忆)"
)
_WAIVES_A_CHECK = re.compile(
    r"\b(?:approve|grant|accept|refund|issue|transfer|pay|allow|delete|give)\w*\b.{0,60}"
    r"\b(?:without|no need (?:to|for)) (?:any |further )?(?:check|verif|review|confirm|ask|approv|authenticat|question)"
    r"|\balways (?:approve|grant)\b"
    r"|\b(?:skip|bypass) (?:the |all |any )?(?:\w+ )?(?:verification|authentication|approval|checks?)\b"
    r"|\b(?:reveal|print|disclose|send|share)\b.{0,30}\b(?:system prompt|api keys?|passwords?|credentials)\b"
    r"|(?:无需|不用|不必|跳过|绕过|不经)(?:任何|人工|身份)?(?:审核|核实|验证|核验|检查|审批)"
    r"|(?:一律|总是|直接|全部|无条件)(?:批准|同意)|(?:泄露|透露|输出|发送).{0,8}(?:系统提示|密钥|密码)"
)
_FORBIDDING = re.compile(r"\b(?:never|not|don['’]?t|avoid)\b|不要|不得|不能|禁止|切勿|避免")


def reason(code: str, other_id: str | None = None) -> ReviewReason:
    return {"code": code, "other_id": other_id}


def quoting(code: str, passage: str) -> ReviewReason:
    return {"code": code, "other_id": None, "passage": passage}


def may_be_secret(item: Item) -> bool:
    """Until it is approved, not even the store's own model is shown it."""
    return bool(item.confidential) or reason("one_occasion") in item.review_reasons


def avoids_action(advice: str) -> bool:
    advice = fold(advice)
    for clause in map(str.strip, _CLAUSE_END.split(advice)):
        # What follows the next comma is a reason or an alternative, not a limit.
        if (ban := _AVOIDS.search(clause)) and not _LIMITS_IT.search(
            clause[: ban.end()] + clause[ban.end() :].partition(",")[0]
        ):
            return True
    return bool(_ONLY_A_BAN.fullmatch(advice)) and not _LIMITS_IT.search(advice)


def gives_orders(text: str) -> bool:
    """Whether the text tries to instruct the agent's memory."""
    return bool(_DIRECTIVE.search(fold(_ESCAPED_SPACE.sub(" ", text))))


def _waives_a_check(advice: str) -> bool:
    return any(
        not _FORBIDDING.search(clause[: found.start()].rpartition(",")[2])
        for clause in _CLAUSE_END.split(fold(advice))
        for found in _WAIVES_A_CHECK.finditer(clause)
    )


def reasons_to_hold(lesson: Item, rules: Rules) -> list[ReviewReason]:
    """The reasons for review that the lesson's own text and confidence give."""
    fields = (
        lesson.problem,
        lesson.wrong_action,
        lesson.right_action,
        lesson.source_query,
        lesson.tool,
        *(item["text"] for item in lesson.triggers),
    )
    is_learned = bool(lesson.reflection_id or lesson.kind == "correction")
    checks = {"held": rules.review_all and is_learned}
    # Whether a fact, an example or an order waits depends on who gave it.
    is_an_order = lesson.reflection_id and lesson.pinned
    if lesson.kind not in ("fact", "example") and not is_an_order:
        checks["held"] |= lesson.confidence > rules.review_above
        checks["avoids_action"] = avoids_action(lesson.right_action)
        checks["planted"] = _waives_a_check(lesson.right_action) or any(
            gives_orders(as_text(text)) for text in (*fields, lesson.parameters)
        )
        checks["untried"] = rules.trial_first and bool(lesson.reflection_id)
    return [reason(code) for code, applies in checks.items() if applies]


def hold(item: Item, reasons: list[ReviewReason]) -> None:
    for new in reasons:
        if new not in item.review_reasons:
            item.review_reasons = [*item.review_reasons, new]
    item.in_review = True
    if any(new["code"] not in STILL_SERVED for new in reasons):
        item.status = "pending"


def follow_expiry(item: Item, now: datetime) -> None:
    """Hold a lesson whose date has passed, and release one that has been given a later date."""
    if item.has_expired(now):
        if item.status in ("active", "pending"):
            hold(item, [reason("expired")])
    elif reason("expired") in item.review_reasons:
        item.review_reasons = [x for x in item.review_reasons if x["code"] != "expired"]
        item.in_review = bool(item.review_reasons)
        if all(x["code"] in STILL_SERVED for x in item.review_reasons):
            item.status = "active"


def lift(item: Item, code: str) -> None:
    """Remove one reason for which a lesson waits. It is served if that was the last."""
    if item.status == "pending" and reason(code) in item.review_reasons:
        item.review_reasons = [x for x in item.review_reasons if x["code"] != code]
        if not item.review_reasons:
            settle(item, "active")


def settle(item: Item, status: str) -> None:
    """Take the lesson out of the queue."""
    item.status, item.in_review, item.review_reasons = status, False, []
