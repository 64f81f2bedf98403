"""What the commands with --watch have in common."""

import sys

import click

watch_option = click.option(
    "-w", "--watch", is_flag=True, help="Print again after each change, until Ctrl-C."
)


def redraws(watch: bool, output: str | None) -> bool:
    """Whether each report replaces the last one on the screen."""
    return watch and not output and sys.stdout.isatty()


def begin_report(watch: bool, output: str | None, *, again: bool) -> None:
    if redraws(watch, output):
        click.clear()
    elif again and output != "json":
        click.echo("---" if output else "")
