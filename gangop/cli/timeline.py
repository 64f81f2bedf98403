"""Draws traces as bars on one time axis."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gangop.sandbox.collector import Span

WIDTH = 44


def draw(spans: "Sequence[Span]") -> Iterator[str]:
    origin = min(span.start for span in spans)
    scale = WIDTH / max(max(span.end for span in spans) - origin, 1e-6)

    def row(label: str, span: "Span", mark: str) -> str:
        first = min(int((span.start - origin) * scale), WIDTH - 1)
        length = max(round((span.end - origin) * scale) - first, 1)
        return f"{label:<32}|{' ' * first + mark * length:<{WIDTH}}| {span.end - span.start:6.2f} s"

    roots = [span for span in spans if not span.parent_id]
    for root in sorted(roots, key=lambda span: span.attributes["gangop.podgang"]):
        yield f"{row(root.attributes['gangop.podgang'], root, '=')}  trace {root.trace_id[:8]}"
        phases = [span for span in spans if span.parent_id == root.span_id]
        for span in sorted(phases, key=lambda span: (span.start, span.end)):
            yield row(f"  {span.name}", span, "#")
