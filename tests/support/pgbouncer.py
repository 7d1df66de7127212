"""A real PgBouncer in transaction mode, on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager

import sqlalchemy as sa

from tests.support.service import eventually, free_port

PROGRAM = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
POOL_SIZE = 3
_SETTINGS = """
[databases]
* = host={url.host} port={url.port} user={url.username}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = {size}
"""


def _is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def in_front_of(database_url):
    url, port = sa.make_url(database_url), free_port()
    with tempfile.NamedTemporaryFile("w", suffix=".ini") as file:
        print(_SETTINGS.format(url=url, port=port, size=POOL_SIZE), file=file, flush=True)
        os.chmod(file.name, 0o644)
        # It refuses to run as root.
        user = "nobody" if os.geteuid() == 0 else None
        with subprocess.Popen([PROGRAM, "-q", file.name], user=user) as process:
            try:
                eventually(lambda: _is_open(port))
                yield url.set(port=port).render_as_string(hide_password=False)
            finally:
                process.kill()
