"""Refuses a spec that would take long to read. The API server allows any JSON in a podSpec.

A spec is read on the event loop, so this stops at the first limit that it reaches.
"""

from gangop.planning.spec.problems import Problem, at

MOST_VALUES = 100_000
DEEPEST = 32
# Each gets gangop's environment variables, so a pod is many times the size of its template.
MOST_CONTAINERS = 256


def problem(raw: object, path: str) -> Problem | None:
    level, count = [raw], 0
    for _ in range(DEEPEST):
        below: list[object] = []
        for each in level:
            if isinstance(each, dict | list):
                if (count := count + len(each)) > MOST_VALUES:
                    remedy = "move data into a ConfigMap, or split the workload into several sets."
                    return at(path, f"has over {MOST_VALUES:,} values: {remedy}")
                below += each.values() if isinstance(each, dict) else each
        if not (level := below):
            return None
    return at(path, f"is nested over {DEEPEST} levels deep, as no pod is: correct it.")
