"""How well the checks that reflection proposes find a ban's rewordings, and how many harmless calls.

    python -m benchmarks.bans (--replies FOLDER | --llm BASE_URL)

Staff correct one call for each ban. The lessons that come of that are enforced, and `/evaluate` gets the calls.
"""

import argparse
import json
from pathlib import Path

from benchmarks import replies

DATA = Path(__file__).with_name("data") / "bans.json"


def teach(service, staff, number, ban):
    call = ban["call"]
    step = {"tool": call["tool"], "input": call["arguments"], "output": ban["result"]}
    run = {"input": ban["task"], "steps": [step], "output": ban["answer"]}
    staff.send_json("/reflect", **run, conversation_id=str(number), run_id=str(number))
    staff.send_json("/feedback", run_id=str(number), outcome="failure", comment=ban["correction"])
    service.finish_learning(seconds=3600)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    replies.add_arguments(parser)
    data = json.loads(DATA.read_text(encoding="utf-8"))
    with replies.service_for(parser.parse_args()) as (service, _):
        admin = service.new_workspace()
        admin.rules(reflect_sample_rate=0, reader_sample_rate=0, write_hints=False)
        staff = admin.colleague("app", "agent", trusted=True)
        for number, ban in enumerate(data["bans"]):
            teach(service, staff, number, ban)
        lessons = [x for x in admin.lessons() if x["check"]]
        for lesson in lessons:
            admin.edit(lesson, status="active", enforced=True)

        def broken_by(tool, arguments):
            call = {"name": tool, "arguments": arguments}
            return set(staff.send_json("/evaluate", tool_call=call).get("broke", ()))

        caught = 0
        for number, ban in enumerate(data["bans"]):
            own = {x["id"]: x["check"]["pattern"] for x in lessons if x["run_id"] == str(number)}
            found = [x for x in ban["rewordings"] if own.keys() & broken_by(ban["call"]["tool"], x)]
            caught += len(found)
            print(f"{len(found)} of {len(ban['rewordings'])}  {ban['correction'][:60]}")
            print("       ", *own.values() or ["no check"])
        stopped = [x for x in data["harmless"] if broken_by(x["tool"], x["arguments"])]
        print(f"{caught} of {sum(len(x['rewordings']) for x in data['bans'])} rewordings caught")
        for name, is_near in (("near misses", True), ("everyday calls", False)):
            count, of = (
                sum(x["near"] == is_near for x in xs) for xs in (stopped, data["harmless"])
            )
            print(f"{count} of {of} {name} stopped")
        for call in stopped:
            print("       ", json.dumps(call["arguments"], ensure_ascii=False))


if __name__ == "__main__":
    main()
