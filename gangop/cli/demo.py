"""`gangop demo`: one manifest, from `kubectl apply` to ready, in a sandbox of its own."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gangop.cli.options import styled
from gangop.cli.sandbox import plain_errors, prepare

if TYPE_CHECKING:
    from gangop.sandbox.collector import Span

Kubectl = Callable[..., str]


@click.command()
@click.argument(
    "manifest",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    default=Path(__file__).parent / "templates" / "nvl72.yaml",
)
@click.option(
    "--timeout", type=click.FloatRange(min=0), default=60, help="Seconds to wait for the gangs."
)
def demo(manifest: Path, timeout: float) -> None:
    """Bring MANIFEST up on a simulated NVL72 rack, print its traces, and clean up.

    The default is a service of 18 pods in one ComputeDomain.
    """
    from gangop.sandbox import lifecycle
    from gangop.sandbox.collector import Collector
    from gangop.sandbox.processes import spawn, stopping, tail

    with plain_errors(), contextlib.ExitStack() as stack:
        options = prepare()
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gangop-demo-")))
        _step("Starting a control plane, 18 simulated nodes and a blocking ComputeDomain driver")
        layout = stack.enter_context(lifecycle.temporary(scratch / "sandbox", options))
        collector = stack.enter_context(Collector())

        def kubectl(*arguments: str) -> str:
            access = f"--kubeconfig={layout.kubeconfig}", f"--cache-dir={scratch / 'kubectl'}"
            command = [str(layout.bin / "kubectl"), *access, *arguments]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode:
                raise click.ClickException(done.stderr.strip())
            return done.stdout.rstrip()

        _step("gangop run")
        log = scratch / "operator.log"
        command = [sys.executable, "-m", "gangop", "run", f"--kubeconfig={layout.kubeconfig}"]
        with stopping(spawn(command, log, collector.environment), grace=20) as operator:
            _step(f"kubectl apply -f {manifest}")
            click.echo(kubectl("apply", "-f", str(manifest)))
            came_up = _follow(kubectl, timeout, lambda: operator.poll() is None)
            _step("kubectl get podcliquesets,podgangs")
            click.echo(kubectl("get", "podcliquesets,podgangs", "--all-namespaces"))
        if not came_up:
            said = tail(log)
            raise click.ClickException(f"The gangs did not come up. The operator said:\n{said}")
        if not collector.spans:
            raise click.ClickException("The operator sent no trace.")
        _step("Traces, as received over OTLP")
        click.echo("\n".join(_traces(collector.spans)))
        _step("Cleaning up")


def _step(text: str) -> None:
    click.echo(styled(f"\n==> {text}", bold=True))


def _follow(kubectl: Kubectl, timeout: float, operator_lives: Callable[[], bool]) -> bool:
    started, shown = time.monotonic(), set[str]()
    while operator_lives() and (elapsed := time.monotonic() - started) < timeout:
        items = json.loads(kubectl("get", "podgangs,podcliquesets", "-A", "-o", "json"))["items"]
        for line in _progress(items):
            if line not in shown:
                shown.add(line)
                click.echo(f"{elapsed:5.1f} s  {line}")
        sets = [item.get("status", {}) for item in items if item["kind"] == "PodCliqueSet"]
        if not sets:
            raise click.ClickException("The manifest has no PodCliqueSet.")
        if all(status.get("pods") and status["readyPods"] == status["pods"] for status in sets):
            return True
        time.sleep(0.1)
    return False


def _progress(items: list[dict[str, Any]]) -> Iterator[str]:
    for item in items:
        if status := item.get("status"):
            title = f"{item['kind']:<12} {item['metadata']['name']:<18}"
            counts = "{scheduledPods:>2} scheduled, {readyPods:>2} of {pods} ready".format(**status)
            phase, reason = status.get("phase", ""), status.get("reason", "")
            yield f"{title} {phase:<9} {counts}  {reason}".rstrip()


def _traces(spans: "list[Span]") -> list[str]:
    from gangop.cli import drawing

    origin = min(span.start for span in spans)
    axis = max(span.end for span in spans) - origin

    def row(label: str, span: "Span", colour: str) -> list[Any]:
        seconds = span.end - span.start
        bar = drawing.interval(span.start - origin, seconds, axis, colour)
        return [label, bar, f"{seconds:6.2f} s"]

    rows = []
    roots = [span for span in spans if not span.parent_id]
    for root in sorted(roots, key=lambda span: span.attributes["gangop.podgang"]):
        gang = root.attributes["gangop.podgang"]
        rows.append([*row(gang, root, "default"), f"trace {root.trace_id[:8]}"])
        phases = [span for span in spans if span.parent_id == root.span_id]
        for span in sorted(phases, key=lambda span: (span.start, span.end)):
            rows.append(row(f"  {span.name}", span, "blue"))
    return drawing.table(rows)
