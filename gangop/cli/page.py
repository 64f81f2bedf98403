"""The timeline as one HTML page, with no script and nothing to fetch."""

import jinja2

from gangop.reports import liveness, racks, startup
from gangop.reports.scene import Scene
from gangop.reports.words import lasting
from gangop.terminal import clean

_TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600)
MOST_TICKS = 8
# No red and no green, which would read as the gang's success or failure.
_HUES = (218, 280, 184, 35, 250, 315)


def render(scene: Scene, rack_label: str | None = None) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gangop.cli"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # The page may be printed to a terminal too.
        finalize=lambda value: clean(value) if type(value) is str else value,
    )
    timeline = startup.of(scene)
    span = max(timeline.span, _TICKS[0])
    days = 86400 * (span // (86400 * MOST_TICKS) + 1)
    step = next((each for each in _TICKS if span / each <= MOST_TICKS), days)
    environment.filters["lasting"] = lasting
    environment.filters["percent"] = lambda seconds: f"{100 * seconds / span:.3f}%"
    used = {phase.name for lane in timeline.gangs for phase in lane.phases}
    return environment.get_template("timeline.html").render(
        scene=scene,
        timeline=timeline,
        remark=startup.SPARSE if timeline.is_sparse else None,
        ticks=[step * number for number in range(int(0.96 * span / step) + 1)],
        phases=[name for name in (*startup.PHASES.values(), startup.WAITING) if name in used],
        hues={lane.name: _HUES[n % len(_HUES)] for n, lane in enumerate(timeline.gangs)},
        floor=racks.of(scene, rack_label),
        warning=liveness.warning(scene),
    )
