"""Runs `hindsight-store` in a process of its own, without the seconds that its imports take.

Each process is forked from a server that has done the imports and nothing else.
"""

import multiprocessing
import os
import sys

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.support.preloaded"])


def _run(arguments, environment, cwd, out, err):
    from app.cli import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for number, path in ((1, out), (2, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    sys.argv = ["hindsight-store", *arguments]
    main()


class Forked:
    """The part of `subprocess.Popen` that the tests use."""

    def __init__(self, arguments, environment, cwd, out=os.devnull, err=os.devnull):
        given = (list(map(str, arguments)), environment, cwd, out, err)
        self._process = _context.Process(target=_run, args=given)
        self._process.start()
        self.pid = self._process.pid
        self.kill, self.terminate = self._process.kill, self._process.terminate

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, seconds):
        self._process.join(seconds)
        if self.returncode is None:
            self.kill()
            raise TimeoutError("the process did not end")
        return self.returncode
