"""`-f`: files, folders and standard input."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gangop.cli.options import Command, styled

if TYPE_CHECKING:
    from gangop.manifests.documents import Document, Finding

_SUFFIXES = (".yaml", ".yml", ".json")
_COLOURS = {"error": "red", "warning": "yellow", "note": None}
MOST_FINDINGS_SHOWN = 100


def file_options(command: Command) -> Command:
    command = click.option("-R", "--recursive", is_flag=True, help="Read subfolders too.")(command)
    return click.option(
        "-f",
        "--filename",
        "filenames",
        multiple=True,
        required=True,
        type=click.Path(allow_dash=True, readable=False),
        help="A YAML or JSON file, a folder of them, or - for standard input. Repeatable.",
    )(command)


def load(filenames: Sequence[str], recursive: bool) -> "tuple[list[Document], list[Finding]]":
    from gangop.manifests.documents import Finding
    from gangop.manifests.loader import MOST_BYTES
    from gangop.manifests.parsing import parse

    documents, findings = [], []
    for name in dict.fromkeys(each for given in filenames for each in _files(given, recursive)):
        try:
            if name == "-":
                name, data = "<stdin>", sys.stdin.buffer.read(MOST_BYTES + 1)
            else:
                with open(name, "rb") as file:
                    data = file.read(MOST_BYTES + 1)
        except IsADirectoryError:
            words = f"This folder has no {', '.join(_SUFFIXES)} files."
            findings.append(Finding("error", words + " Try -R." * (not recursive), name))
        except OSError as error:
            hint = " Download it, and pipe it to -f -." if "://" in name else ""
            findings.append(Finding("error", f"{error.strerror}.{hint}", name))
        else:
            parsed, found = parse(name, data)
            documents += parsed
            findings += found
    if not (documents or findings):
        findings.append(Finding("error", "The input has no objects."))
    return documents, findings


def _files(given: str, recursive: bool) -> Iterator[str]:
    try:
        inside = sorted(Path(given).glob("**/*" if recursive else "*")) if given != "-" else []
        # Editors and macOS leave hidden files beside the real ones.
        shown = (path for path in inside if not path.name.startswith("."))
        found = [str(p) for p in shown if p.suffix.lower() in _SUFFIXES and p.is_file()]
    except OSError:
        found = []
    yield from found or [given]


def show(findings: "Sequence[Finding]") -> None:
    """On stderr. If some have to be left out, errors are the last to go."""
    urgent = sorted(findings, key=lambda each: list(_COLOURS).index(each.severity))
    shown = findings if len(findings) <= MOST_FINDINGS_SHOWN else urgent[:MOST_FINDINGS_SHOWN]
    for finding in shown:
        click.echo(styled(str(finding), fg=_COLOURS[finding.severity]), err=True)
    if len(findings) > MOST_FINDINGS_SHOWN:
        click.echo(f"And {len(findings) - MOST_FINDINGS_SHOWN} more.", err=True)
