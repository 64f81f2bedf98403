"""What can be tried of the manual with no cluster."""

import re

import click
import pytest
import yaml

from gangop.cli.main import main
from tests.builders import clique_set, pod_spec
from tests.commands import ROOT, check, gangop, said
from tests.manual import OFFLINE, PAGES, blocks, commands

MANIFESTS = [
    pytest.param(block, id=f"{page}:{position}")
    for page in PAGES
    for position, block in enumerate(blocks(page, "yaml"))
]


def spans(pattern):
    """What the manual writes as code, within a sentence or on a line of its own."""
    text = "\n".join((ROOT / page).read_text() for page in PAGES)
    found = re.findall(rf"(?:`|^)({pattern}[^`|#\n]*)`", text)
    lines = [line for page in PAGES for line in commands(page) if re.match(pattern, line)]
    return {each.partition("#")[0].partition("|")[0] for each in found + lines}


def whole(body):
    """The manual shows some sets in part. This adds what it leaves out."""
    if "kind" in body:
        return body
    full = clique_set("shown")
    full["metadata"] |= body.get("metadata", {})
    full["spec"] |= body.get("spec", {})
    template = full["spec"]["template"]
    template["cliques"] = template.get("cliques") or [{"name": "worker"}]
    for clique in template["cliques"]:
        clique.setdefault("spec", {})["podSpec"] = pod_spec()
    return full


@pytest.mark.parametrize("text", MANIFESTS)
def test_a_manifest_is_valid_and_equals_the_file_that_it_names(text):
    code, report = check(*map(whole, yaml.safe_load_all(text)), flags=["--offline"])
    assert (code, said(report, "error")) == (0, "")
    if text.startswith("# examples/"):
        name, _, shown = text.removeprefix("# ").partition("\n")
        assert shown == (ROOT / name).read_text()


@pytest.mark.parametrize("page", OFFLINE)
def test_the_commands_that_need_no_cluster_work(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert commands(page)
    for line in commands(page):
        piped = None
        for command in line.split(" | "):
            done = gangop(*command.split()[1:], given=piped)
            assert done.exit_code == 0, done.stderr
            piped = done.stdout


def test_every_command_and_flag_that_is_named_exists():
    named = spans("gangop ")
    assert "gangop rollout undo --clear" in named
    for line in named:
        command, words = main, line.split()[1:]
        while isinstance(command, click.Group) and words and words[0][0] not in "-<":
            command = command.get_command(click.Context(command), words.pop(0))
            assert command, line
        known = {"--help", *(flag for each in command.params for flag in each.opts)}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known, line


def test_every_make_target_that_is_named_is_in_the_help():
    helped = re.findall(r"^([\w-]+):.*## ", (ROOT / "Makefile").read_text(), re.MULTILINE)
    named = {line.split()[1] for line in spans("make ")}
    assert "demo" in named
    assert named <= set(helped)


@pytest.mark.parametrize("name", PAGES)
def test_every_link_leads_somewhere(name):
    page = ROOT / name
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        slugs = (re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)
        assert anchor in slugs, (path, anchor)
