"""How far the evaluator agrees with labelled answers, at each pass mark."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ValidationError

from app.adapters.llm.errors import LlmError
from app.core.providers.asking import Llm
from app.core.providers.llms import Llms
from app.core.workspaces.rules import Rules
from app.features.refinement.calls import Calls
from app.features.refinement.schemas import Context, LongText
from app.kit.errors import Invalid
from app.kit.inputs import Input, invalid
from app.kit.redaction import redact
from app.kit.tabular import Table
from app.kit.text import as_text, digest, fold

MARKS = range(50, 100, 5)
_COLUMNS = {
    "question": "query input 问题 提问",
    "answer": "output response 回答 答案",
    "good": "label passed correct 合格 是否合格 正确 标注",
    "context": "资料 上下文",
}
_LABELS = dict.fromkeys(
    ["good", "pass", "passed", "correct", "是", "好", "对", "合格", "正确", "通过", "1.0"], True
)
_LABELS |= dict.fromkeys(
    ["bad", "fail", "failed", "wrong", "否", "差", "错", "不合格", "错误", "不通过", "0.0"], False
)
_Redacted = Annotated[LongText, AfterValidator(lambda text: redact(text.strip()))]


class Question(Input):
    question: _Redacted
    # Without one, the drafter answers.
    answer: _Redacted | None = None
    good: (
        Annotated[bool, BeforeValidator(lambda v: _LABELS.get(fold(as_text(v)), fold(as_text(v))))]
        | None
    ) = None
    context: Annotated[Context, AfterValidator(lambda texts: list(map(redact, texts)))] | None = (
        None
    )

    @property
    def key(self) -> str:
        return digest(self.question, self.answer)


class Result(BaseModel):
    """The evaluator's verdict on one row before any pass mark, or the error that it met."""

    passed: bool = False
    score: int = 0
    error: str | None = None

    def passes(self, mark: int) -> bool:
        return self.passed and self.score >= mark


@dataclass(frozen=True)
class Tally:
    mark: int
    agreed: int
    false_passes: int
    false_fails: int

    @property
    def agreement(self) -> float:
        return self.agreed / (self.agreed + self.false_passes + self.false_fails)


def read_questions(stream: IO[bytes], encoding: str) -> list[Question]:
    questions = []
    for row in Table(stream, _COLUMNS, ["question"], encoding):
        try:
            if row.error:
                raise Invalid(f"Line {row.line}: {row.error}", "")
            questions.append(Question.model_validate(row.values))
        except ValidationError as error:
            raise Invalid(f"Line {row.line}: {invalid(error.errors())}", "") from None
        if questions[-1].good is not None and not questions[-1].answer:
            raise Invalid(
                f"Line {row.line} has a label but no answer.", "Add the answer, or clear the label."
            )
    if not questions:
        raise Invalid(
            "The file has no rows.", "Give some 30 questions, with answers labelled `good`."
        )
    return questions


def judge(llms: Llms, rules: Rules, row: Question, instructions: str) -> Result:
    deadline = time.monotonic() + rules.request_timeout_seconds
    calls = Calls(Llm(llms, None, seconds=rules.call_timeout_seconds, deadline=deadline), rules)
    try:
        answer = row.answer or calls.draft(row.question, row.context or [], "", instructions)
        verdict = calls.evaluate(row.question, answer, row.context or [])
    except LlmError as error:
        return Result(error=str(error))
    return Result(passed=verdict.passed, score=verdict.score)


def tally(rows: Sequence[Question], results: Mapping[str, Result], mark: int) -> Tally | None:
    """Agreement over the rows that have both a label and a verdict; None if there is no such row."""
    judged = [
        row
        for row in rows
        if row.good is not None and row.key in results and not results[row.key].error
    ]
    pairs = [(row.good, results[row.key].passes(mark)) for row in judged]
    false_passes, false_fails = pairs.count((False, True)), pairs.count((True, False))
    return (
        Tally(mark, len(pairs) - false_passes - false_fails, false_passes, false_fails)
        if pairs
        else None
    )


def recommend(tallies: Sequence[Tally], current: int) -> Tally:
    """The pass mark with the best agreement, then the fewest bad answers passed, then the least change."""
    return max(tallies, key=lambda t: (t.agreed, -t.false_passes, -abs(t.mark - current)))


def stored_results(last_run: dict[str, Any]) -> dict[str, Result]:
    return {key: Result.model_validate(result) for key, result in last_run["results"].items()}
