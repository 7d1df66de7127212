"""Runs the evaluator over a question set, and compares with the set's last run."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from tqdm import tqdm

from app.adapters.llm.errors import NOT_CONFIGURED
from app.core.workspaces import keys
from app.entry.commands.options import Encoding, Workspace
from app.entry.wiring.runtime import open_database, open_llms
from app.features.refinement import calibration
from app.features.refinement.calibration import Question, Result
from app.features.refinement.models import QuestionSet
from app.kit.clock import now
from app.kit.errors import NotFound, Unavailable
from app.kit.settings import Settings
from app.kit.text import one_line, shorten

Source = Annotated[Path, typer.Argument(help="A JSONL or CSV file, or the name of a saved set.")]
SystemPrompt = Annotated[
    Path | None, typer.Option(help="A file with the prompt for rows that have no answer.")
]
TRUSTWORTHY = 0.7


def calibrate(
    file: Source,
    workspace: Workspace = keys.DEFAULT_WORKSPACE,
    system_prompt: SystemPrompt = None,
    encoding: Encoding = "utf-8-sig",
) -> None:
    """Measure the evaluator against labelled answers, and recommend a pass mark."""
    settings = Settings()
    name = file.stem if file.is_file() else str(file)
    with open_database(settings) as db, open_llms(db, settings) as llms:
        actor = keys.operator_in(db, workspace)
        with db.read() as session:
            saved = session.get(QuestionSet, (actor.workspace_id, name))
        if file.is_file():
            with file.open("rb") as stream:
                rows = calibration.read_questions(stream, encoding)
        elif saved:
            rows = list(map(Question.model_validate, saved.rows))
        else:
            raise NotFound(f"{file} is neither a file nor a saved set.", "Check the path.")
        if not llms:
            raise Unavailable(*NOT_CONFIGURED.parameters["parts"])
        instructions = system_prompt.read_text(encoding) if system_prompt else ""
        results = {
            row.key: calibration.judge(llms, actor.rules, row, instructions)
            for row in tqdm(rows, unit=" rows")
        }
        if all(result.error for result in results.values()):
            raise Unavailable(
                f"No row got a verdict. {results[rows[0].key].error}", "The last run is kept."
            )

        model, mark = llms["evaluator"].model, actor.rules.pass_mark
        print(
            f"{name}: {len(rows)} rows, evaluated by {model}",
            *_report(rows, results, mark),
            sep="\n",
        )
        if saved:
            print(
                f"\nAgainst the run of {saved.last_run['at']} ({saved.last_run['model']}), at pass mark {mark}:"
            )
            print(
                *_comparison(rows, calibration.stored_results(saved.last_run), results, mark),
                sep="\n",
            )
        run = {
            "at": f"{now():%Y-%m-%d %H:%M} UTC",
            "model": model,
            "results": {k: r.model_dump() for k, r in results.items()},
        }
        with db.write(actor.workspace_id) as session:
            session.merge(
                QuestionSet(
                    workspace_id=actor.workspace_id,
                    name=name,
                    rows=[row.model_dump() for row in rows],
                    last_run=run,
                )
            )
        print(f"\nSaved. After a change of prompt or model, run: hindsight-store calibrate {name}")


def _report(rows: list[Question], results: dict[str, Result], mark: int) -> Iterator[str]:
    for error, count in Counter(
        results[row.key].error for row in rows if results[row.key].error
    ).items():
        yield f"{count} got no verdict and are left out: {error}"
    yield f"{sum(results[row.key].passes(mark) for row in rows)} pass at the current mark, {mark}."
    tallies = [
        t for m in sorted({*calibration.MARKS, mark}) if (t := calibration.tally(rows, results, m))
    ]
    if not tallies:
        yield "No row has a label, so no mark can be recommended. Add a column `good`."
        return
    yield "\npass mark  agreement  false passes  false fails"
    for t in tallies:
        yield f"{t.mark:9}  {t.agreement:9.0%}  {t.false_passes:12}  {t.false_fails:11}"
    best = calibration.recommend(tallies, mark)
    yield f'\nRecommended pass mark: {best.mark}. Set it with PATCH /settings {{"pass_mark": {best.mark}}}.'
    if best.agreement < TRUSTWORTHY:
        yield f"Even so it agrees on only {best.agreement:.0%}. Try a stronger HINDSIGHT_EVALUATOR_MODEL."


def _comparison(
    rows: list[Question], before: dict[str, Result], after: dict[str, Result], mark: int
) -> Iterator[str]:
    both = [
        row
        for row in rows
        if row.key in before and not before[row.key].error and not after[row.key].error
    ]
    was, is_now = (calibration.tally(both, results, mark) for results in (before, after))
    if was and is_now:
        yield f"agreement {was.agreement:.0%} -> {is_now.agreement:.0%}"
    changed = [row for row in both if before[row.key].passes(mark) != after[row.key].passes(mark)]
    yield f"{len(changed)} of {len(both)} verdicts changed"
    for row in changed:
        verdict = "now passes" if after[row.key].passes(mark) else "now fails "
        yield f"  {verdict} ({before[row.key].score} -> {after[row.key].score})  {shorten(one_line(row.question), 70)}"
