"""How many corrections the store hears, and how many other messages it takes for one.

    python -m benchmarks.reactions FILE.jsonl... [--replies FOLDER | --llm BASE_URL]

Each row has `messages` (a question, its answer, the next message) and a `label`, "corrects" or "goes_on".
"""

import argparse
from collections import Counter
from pathlib import Path

import sqlalchemy as sa

from app.core.record.models import Run
from app.core.record.usage import LlmCall
from app.features.learning import reactions
from benchmarks import replies

AT_A_TIME = 10


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    replies.add_arguments(parser)
    args = parser.parse_args()
    # Only the reader is measured.
    reactions.reflect_on_reaction = lambda *_: None
    with replies.service_for(args) as (service, _):
        for path in args.files:
            admin, rows = service.new_workspace(), replies.rows(path)
            admin.rules(reflect_sample_rate=0, selector="off", daily_token_budget=10**8)
            said = [
                (str(n), *(x["content"] for x in row["messages"])) for n, row in enumerate(rows)
            ]
            for at in range(0, len(said), AT_A_TIME):
                # The opening questions have no label, so they are not read.
                admin.rules(reader_sample_rate=0)
                for id, question, answer, _ in said[at : at + AT_A_TIME]:
                    ids = {"conversation_id": id, "run_id": id}
                    admin.send_json("/reflect", input=question, output=answer, **ids)
                admin.rules(reader_sample_rate=1)
                for id, _, _, message in said[at : at + AT_A_TIME]:
                    admin.retrieve(message, conversation_id=id)
                service.finish_learning(seconds=3600)
            ours = {"workspace_id": service.workspace_id(admin.workspace)}
            failed = service.sql(sa.select(Run.name).filter_by(**ours, outcome="failure"))
            faulted = Counter(rows[int(name)]["label"] for (name,) in failed)
            for label, count in Counter(row["label"] for row in rows).items():
                print(f"{path.name}: {faulted[label]} of {count} faulted where the user {label}")
        cost = sa.func.avg(LlmCall.prompt_tokens + LlmCall.completion_tokens)
        [(tokens,)] = service.sql(sa.select(cost).where(LlmCall.purpose == "reading"))
        print(f"{tokens or 0:.0f} tokens a reading")


if __name__ == "__main__":
    main()
