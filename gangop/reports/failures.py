"""The latest failures of a set's gangs, in words."""

from gangop.api.podgang import Failure
from gangop.api.schema import Model
from gangop.reports.scene import Scene
from gangop.reports.words import lasting

MOST_SHOWN = 5
_COSTS = {
    "Replace": "The other pods kept running.",
    "Restart": "The restart was counted.",
    "Ignore": "The restart was not counted.",
}


class PastFailure(Model):
    pod_gang: str
    summary: str
    failure: Failure


def latest(scene: Scene) -> list[PastFailure]:
    """The newest comes first."""
    found = [(gang.name, each) for gang in scene.gangs for each in gang.spec.failures]
    found.sort(key=lambda each: each[1].at, reverse=True)
    return [
        PastFailure(pod_gang=name, summary=_summary(scene, name, each), failure=each)
        for name, each in found[:MOST_SHOWN]
    ]


def _summary(scene: Scene, gang: str, failure: Failure) -> str:
    ago = lasting((scene.now - failure.at).total_seconds())
    who = "A pod" if failure.action == "Replace" else f"Attempt {failure.attempt}"
    sentences = [f"{who} of {gang} failed {ago} ago ({failure.reason})."]
    if failure.rank is not None:
        verb = "was lost" if failure.disruption else "failed"
        sentences.append(f"Rank {failure.rank} {verb} first.")
    return " ".join([*sentences, failure.message, _COSTS.get(failure.action or "", "")]).strip()
