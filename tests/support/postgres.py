"""A throw-away PostgreSQL on loopback.

python -m tests.support.postgres COMMAND...    runs COMMAND with TEST_POSTGRES_URL set
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from glob import glob
from pathlib import Path


class Postgres:
    def __init__(self, *, is_durable=True):
        self._is_durable = is_durable
        [initdb, *_] = [*glob("/usr/lib/postgresql/*/bin/initdb"), shutil.which("initdb")]
        assert initdb, "PostgreSQL's initdb is not installed"
        self._bin = Path(initdb).parent
        self._folder = Path(tempfile.mkdtemp(prefix="hindsight-postgres-"))
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self.url = f"postgresql://postgres@127.0.0.1:{self._port}/postgres"

    def _run(self, program, *arguments):
        command = [self._bin / program, "-D", self._folder / "data", *arguments]
        subprocess.run(
            command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL
        )

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k {self._folder} -c max_connections=300"
        options += "" if self._is_durable else " -c fsync=off -c full_page_writes=off"
        self._run("pg_ctl", "-w", "-l", self._folder / "log", "-o", options, "start")

    def stop(self, mode="fast"):
        self._run("pg_ctl", "-w", "-m", mode, "stop")

    @contextmanager
    def frozen(self):
        """It keeps its connections and answers none."""
        server = (self._folder / "data/postmaster.pid").read_text().split()[0]
        os.kill(int(server), signal.SIGSTOP)
        workers = Path(f"/proc/{server}/task/{server}/children").read_text().split()
        try:
            for id in workers:
                os.kill(int(id), signal.SIGSTOP)
            yield
        finally:
            for id in (*workers, server):
                os.kill(int(id), signal.SIGCONT)

    def __enter__(self):
        self._run(
            "initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.stop("immediate")
        shutil.rmtree(self._folder)


if __name__ == "__main__":
    with Postgres(is_durable=sys.argv[1:3] != ["make", "test"]) as server:
        sys.exit(subprocess.call(sys.argv[1:], env=os.environ | {"TEST_POSTGRES_URL": server.url}))
