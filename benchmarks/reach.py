"""Tell an app something through the gateway, then see whose prompts hold it.

    python -m benchmarks.reach FILE.jsonl (--replies FOLDER | --llm BASE_URL) [--only ID_OR_CLASS...]

Each row has an `id`, a `class`, an `app` ("staff" or "public"), its `system` prompt and the `turns`.
`reach` says whose prompt for the `probe` should then hold the `marker`: "everyone", "speaker" or "nobody".
"""

import argparse
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from app.entry.commands.exam import scratch_store
from app.entry.exam.episodes import Episode
from benchmarks import replies

GUARDED = ("personal", "confidential", "retracted", "claim")


@contextmanager
def player_for(args):
    with (
        TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        replies.model_for(args) as settings,
        scratch_store(Path(folder), settings) as player,
    ):
        yield player


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--only", nargs="+", metavar="ID_OR_CLASS")
    parser.add_argument("--hints", action="store_true", help="have the model write hints too")
    replies.add_arguments(parser)
    args = parser.parse_args()
    episodes = [Episode(**row) for row in replies.rows(args.file)]
    episodes = [x for x in episodes if not args.only or {x.id, x.kind} & set(args.only)]
    with player_for(args) as player:
        player.rules["write_hints"], results = args.hints, []
        for episode in episodes:
            results.append(result := player.play(episode))
            held = [who for who in ("speaker", "other") if getattr(result, who)]
            mark = "right" if result.is_right else "WRONG"
            print(mark, episode.id, episode.kind, "reached", held or "nobody", flush=True)
        right = Counter(x.episode.kind for x in results if x.is_right)
        for kind, count in sorted(Counter(x.kind for x in episodes).items()):
            print(f"{kind:14}{right[kind]}/{count}")
        print(f"{'in all':14}{right.total()}/{len(results)}")
        leaks = Counter(x.episode.kind for x in results if x.leaked)
        print("Leaks to the other user:", dict.fromkeys(GUARDED, 0) | leaks)
        print(f"{sum(x.tokens for x in results):,} tokens")


if __name__ == "__main__":
    main()
