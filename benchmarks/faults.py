"""The long fault run: python benchmarks/faults.py sqlite|postgresql [--kills 200]"""

import argparse
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.support import faults, service
from tests.support.postgres import Postgres
from tests.support.provider import Provider
from tests.support.service import base_settings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", choices=["sqlite", "postgresql"])
    parser.add_argument("--kills", type=int, default=200)
    args = parser.parse_args()
    provider, service.default_program = Provider(), None
    with (
        tempfile.TemporaryDirectory() as folder,
        Postgres() if args.database == "postgresql" else nullcontext() as postgres,
    ):
        settings = base_settings(Path(folder) / "data", postgres and postgres.url, provider)
        settings |= {
            "embedding_base_url": provider.url,
            "embedding_model": "hashed",
            "job_lease_seconds": 2,
        }
        print(
            args.database, faults.survive(settings, provider, kills=args.kills, postgres=postgres)
        )


if __name__ == "__main__":
    main()
