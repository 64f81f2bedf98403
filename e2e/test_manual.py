"""Follows the tutorial, the guides and the install page in one shell, as a reader would."""

import contextlib
import os
import re
import signal
import subprocess
import sys

import pytest

from e2e.conftest import ROOT
from gangop.sandbox import binaries, lifecycle
from tests.manual import OFFLINE, PAGES, blocks, commands

# They need Docker, or are tested on their own, as the wheel is.
ELSEWHERE = "docker ", "make ", "pip ", ". .venv/"
TUTORIAL, INSTALL = "docs/tutorial.md", "docs/reference/install.md"
SANDBOX = "docs/reference/sandbox.md"
GUIDES = [page for page in PAGES if page.startswith("docs/guides/")]


def script(page):
    for line in commands(page):
        if expected := re.fullmatch(r"(.*)# It exits with (\d).*", line):
            yield f"code=0; {expected[1]} || code=$?; test $code = {expected[2]}"
        elif not line.startswith(ELSEWHERE):
            yield line.replace("/tmp/", "$TMPDIR/")


def landmarks(output):
    """Headings, states, reasons and offered commands. Counts and ages depend on the moment."""
    offered = re.findall(r"^ +((?:kubectl|gangop) .*)", output, re.MULTILINE)
    return {*offered, *re.findall(r"\b[A-Z][A-Za-z]{3,}\b", output)}


def test_no_page_with_commands_is_left_out():
    followed = {TUTORIAL, INSTALL, SANDBOX, *GUIDES, *OFFLINE}
    assert {page for page in PAGES if any(script(page))} == followed


@pytest.mark.timeout(700)
def test_the_commands_of_the_manual_work_and_print_what_it_shows(tmp_path):
    *tutorial, stop_operator, stop_sandbox = script(TUTORIAL)
    guides = [line for page in GUIDES for line in script(page)]
    lines = [*tutorial, *guides, stop_operator, "wait $!", *script(INSTALL)]
    lines += [*script(SANDBOX), stop_sandbox]
    (tmp_path / "gangop").mkdir()
    (tmp_path / "gangop" / binaries.fetch().parent.name).symlink_to(binaries.fetch().parent)
    folders = (
        os.path.dirname(sys.executable),
        binaries.tools("kubernetes-helm=4"),
        os.environ["PATH"],
    )
    environment = os.environ | dict.fromkeys(
        ("TMPDIR", "XDG_CACHE_HOME", "KUBECACHEDIR"), str(tmp_path)
    )
    environment["PATH"] = ":".join(map(str, folders))
    with (tmp_path / "output").open("w") as output:
        shell = subprocess.Popen(
            ["sh", "-exc", "\n".join(lines)],
            cwd=ROOT,
            env=environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            assert shell.wait(600) == 0
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
            lifecycle.down(tmp_path / "gangop/sandbox")
            printed = (tmp_path / "output").read_text()
            print(printed[-6000:])
    for page in (TUTORIAL, *GUIDES):
        assert landmarks("".join(blocks(page, "text"))) <= landmarks(printed), page
