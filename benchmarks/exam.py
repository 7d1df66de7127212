"""The exam of `hindsight-store doctor --exam`, also on replies that were written beforehand.

python -m benchmarks.exam (--replies FOLDER | --llm BASE_URL)
"""

import argparse

from app.entry.commands.doctor import print_exam
from app.entry.exam.episodes import of_the_exam
from benchmarks import replies
from benchmarks.reach import player_for


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    replies.add_arguments(parser)
    with player_for(parser.parse_args()) as player:
        print_exam(map(player.play, of_the_exam()))


if __name__ == "__main__":
    main()
