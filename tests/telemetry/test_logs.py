"""Users' text reaches the log in messages, fields, warnings and tracebacks."""

import json
import subprocess
import sys

import pytest

HOSTILE = "a\x1b[2J\x9b\x7f\r\u202e\u2028\nFORGED"
PROGRAM = f"""
import logging, sys, warnings
import kopf
from gangop.telemetry import logs

logs.configure("info", sys.argv[1])
text = {HOSTILE!r}
logging.getLogger("gangop.x").info("Said %s", text, extra={{"fields": {{"set": text}}}})
logging.getLogger("kopf.objects").error(text, exc_info=ExceptionGroup(text, [ValueError(text)]))
warnings.warn(text)
raise ValueError(text)
"""


@pytest.mark.parametrize("form", ["text", "json"])
def test_no_line_steers_a_terminal_or_passes_for_another(form):
    done = subprocess.run([sys.executable, "-c", PROGRAM, form], capture_output=True, check=False)
    lines = done.stderr.decode().removesuffix("\n").split("\n")
    assert all(line.isprintable() and not line.startswith("FORGED") for line in lines)
    if form == "json":
        records = list(map(json.loads, lines))
        assert [each["level"] for each in records] == ["info", "error", "warning", "critical"]
        assert records[0]["set"] == HOSTILE
    else:
        assert sum(not line.startswith(" ") for line in lines) == 4
        assert "Said a\\x1b[2J" in lines[0]
