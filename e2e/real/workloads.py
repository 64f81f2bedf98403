"""The images that every real node has, and small pods to run from them."""

from tests.builders import pod_spec

BUSYBOX, TORCH, GANGOP_IMAGE = "busybox:1.37", "pytorch-cpu:e2e", "gangop:e2e"
EXPENDABLE = "e2e.gangop.io/expendable"
SHARED = "/srv/shared"
"""A folder that all nodes mount."""

IDLE = 'trap "exit 0" TERM; sleep infinity & wait'
# Runs until `cluster.end` gives it last words and an exit code.
OBEDIENT = """
trap "exit 143" TERM
until [ -e /tmp/end ]; do sleep 0.2 & wait; done
. /tmp/end
"""


def container(script=IDLE, name="main", *, ready=None, image=BUSYBOX, **fields):
    """Runs a shell script. `ready` is another, for its readiness probe."""
    made = {"name": name, "image": image, "command": ["sh", "-c", script]}
    if ready:
        probe = {"command": ["sh", "-c", ready]}
        made["readinessProbe"] = {"exec": probe, "periodSeconds": 1, "timeoutSeconds": 5}
    return made | fields


def shell(script=IDLE, *others, ready=None, **fields):
    """A podSpec, whose container `main` runs the script. `others` are more containers."""
    return pod_spec(containers=[container(script, ready=ready), *others], **fields)
