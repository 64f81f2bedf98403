"""Runs a command of gangop's in a process that is forked after the imports.

The suite starts hundreds of operators, and importing is most of what a short-lived one does.
"""

import multiprocessing
import os
import signal
import subprocess
import threading

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "gangop.cli.main", "gangop.operator.process.main"])


def _run(arguments, log, environment):
    from gangop.cli.main import main

    def end_with_parent():
        multiprocessing.parent_process().join()
        os.kill(os.getpid(), signal.SIGKILL)

    os.setsid()
    threading.Thread(target=end_with_parent, daemon=True).start()
    with open(log, "ab") as output:
        for descriptor in 1, 2:
            os.dup2(output.fileno(), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    main(arguments, prog_name="gangop")


class Fork:
    """The part of subprocess.Popen that the tests use."""

    def __init__(self, arguments, log, environment):
        given = list(map(str, arguments)), str(log), os.environ | environment
        self._process = _CONTEXT.Process(target=_run, args=given, daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("gangop", timeout)
        return self.poll()

    def send_signal(self, signum):
        if self.poll() is None:
            os.kill(self.pid, signum)

    def kill(self):
        self._process.kill()
