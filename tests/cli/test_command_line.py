"""kubectl's habits, as far as they need no cluster."""

import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from gangop.cli import completion, drawing, options
from gangop.cli.main import main
from gangop.cli.options import Target
from gangop.kube.client import ApiError


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))


def gangop(line):
    return CliRunner().invoke(main, line, catch_exceptions=False)


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from gangop.cli.main import main\n"
        "for words in [], *([name] for name in main.commands), ['rollout', 'status']:\n"
        "    main([*words, '--help'], standalone_mode=False)\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    heavy = {"aiohttp", "asyncio", "jinja2", "kopf", "kubernetes_asyncio", "pydantic", "yaml"}
    assert not (heavy | {"rich"}) & set(done.stderr.split())


@pytest.mark.parametrize(
    "line",
    [
        "-n x --context c status",
        "-nx --context=c -A -o json status pcs/a",
        "-n y explain podcliqueset.gangop.io/a --namespace=x --context c",
        "--context c rollout -n x history pcs a",
    ],
)
def test_flags_go_anywhere(monkeypatch, line):
    def run(target, job):
        assert (target.namespace, target.context) == ("x", "c")
        raise SystemExit(42)

    monkeypatch.setattr(Target, "run", run)
    assert gangop(line).exit_code == 42


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("-n", 2, "requires an argument"),
        ("explain", 2, "Missing argument"),
        ("explain a b", 2, "only one"),
        ("explain pod/a", 2, "not a PodCliqueSet"),
        ("suspend a,b=c", 2, "cannot be the name"),
        ("rollout status a --timeout soon", 2, "must be a duration"),
        ("timeline a --html x -o json", 2, "either"),
        ("run --health-address 127.0.0.1:99999", 2, "not a host and a port"),
        ("run --health-address a..b:80", 2, "not a host and a port"),
        ("run --watch-namespace ''", 2, "It is empty"),
        ("status", 1, "no kubeconfig"),
    ],
)
def test_mistakes_get_a_sentence(line, code, words):
    result = gangop(line)
    assert (result.exit_code, result.stdout) == (code, "")
    assert words in result.stderr


@pytest.mark.parametrize(
    ("status", "message", "words"),
    [
        (404, 'namespaces "nosuch" not found', "pass another --lease-namespace"),
        (403, 'leases.coordination.k8s.io "gangop" is forbidden', "Check --lease-namespace"),
    ],
)
def test_a_lease_that_cannot_be_made_points_at_its_flag(monkeypatch, status, message, words):
    async def run(settings):
        raise ApiError(status, "", message)

    monkeypatch.setattr("gangop.operator.process.main.run", run)
    monkeypatch.setattr("gangop.telemetry.logs.configure", lambda *_: None)
    assert words in gangop("run --lease-namespace nosuch").stderr


def test_no_color(monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", "")
    assert options.styled("a", fg="red") != "a"
    assert drawing.table([[drawing.text("a", "red")]]) == ["\x1b[31ma\x1b[0m"]
    monkeypatch.setenv("NO_COLOR", "1")
    assert options.styled("a", fg="red") == "a"
    assert drawing.table([[drawing.text("a", "bold red")]]) == ["a"]


@pytest.mark.parametrize(("encoding", "cell"), [("utf-8", "█"), ("ascii", "#"), ("latin-1", "#")])
def test_a_bar_is_drawn_in_what_stdout_can_encode(encoding, cell):
    script = (
        "import click; from gangop.cli import drawing;"
        "click.echo(*drawing.table([[drawing.interval(0, 1, 1)]]))"
    )
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert done.stdout.decode(encoding) == f"|{cell * drawing.AXIS}|\n", done.stderr


def test_bars_show_their_full_extent_without_colour():
    assert drawing.table([[drawing.interval(1, 1, 4)]]) == [f"|{' ' * 11}{'█' * 11}{' ' * 22}|"]
    bars = [[drawing.progress(ready, 2)] for ready in range(3)]
    assert drawing.table(bars) == ["[          ]", "[━━━━━     ]", "[━━━━━━━━━━]"]


def test_columns_line_up_after_wide_characters():
    assert drawing.table([["日本", "a"], ["b", "c", "d"]]) == ["日本  a", "b     c  d"]


def test_a_table_neither_cuts_nor_interprets_its_text(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    long = "word " * 500 + "end"
    rows = [["[red]:smile:[/]", long], ["\x1b[2J", drawing.text("b", "red")]]
    assert drawing.table(rows) == [f"[red]:smile:[/]  {long}", "\\x1b[2J" + " " * 10 + "b"]


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        (["expl"], ["explain", ":4"]),
        (["-n", "x", "rollout", "re"], ["restart", "resume", ":4"]),
        (["status", "-o", ""], ["json", "yaml", ":4"]),
        (["timeline", "a", "--html", ""], [":0"]),
        (["explain", ""], [":4"]),
    ],
)
def test_completion_for_kubectl(monkeypatch, capsys, words, offered):
    monkeypatch.setattr(sys, "argv", ["kubectl_complete-gangop", *words])
    completion.for_kubectl()
    out, err = capsys.readouterr()
    assert ([line.partition("\t")[0] for line in out.splitlines()], err) == (offered, "")


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completion_scripts(shell):
    assert f"_GANGOP_COMPLETE={shell}_complete" in gangop(f"completion {shell}").stdout
