"""Builds the Events that go with changes of status."""

from datetime import datetime

from gangop.api import names
from gangop.api.podgang import Phase
from gangop.api.schema import Json
from gangop.api.status import NODES_REQUESTED, Reason
from gangop.planning.model.records import Stored, Versioned

LONGEST_MESSAGE = 1024
_NORMAL_REASONS = {
    NODES_REQUESTED,
    Phase.RUNNING,
    Phase.SUCCEEDED,
    Reason.COMPLETED,
    Reason.ROLLING_UPDATE,
    Reason.ROLLOUT_PAUSED,
    Reason.SCALE_IN_DEFERRED,
    Reason.SUSPENDED,
    Reason.WAITING_FOR_STARTUP_ORDER,
    Reason.WAITING_FOR_TERMINATION,
    Reason.WAITING_FOR_BASE_GANG,
    Reason.WAITING_FOR_CLAIMS,
    Reason.WAITING_FOR_DEVICES,
    Reason.WAITING_FOR_PREFLIGHT,
    Reason.WAITING_FOR_COMPUTE_DOMAIN,
    Reason.WAITING_FOR_PREEMPTION,
    Reason.WAITING_FOR_READINESS,
    Reason.WAITING_FOR_RESERVATION,
    Reason.WAITING_FOR_SCHEDULER,
    Reason.WAITING_FOR_SCHEDULING_GATE,
}


def event(kind: str, about: Stored, reason: str, message: str, now: datetime) -> Json:
    timestamp = f"{now:%Y-%m-%dT%H:%M:%SZ}"
    version = about.version if isinstance(about, Versioned) else reason.lower()
    # It is named after the version that the status replaced, so that a retry cannot double it.
    name = f"{about.name[:200]}.{about.uid[:8]}.{version}"
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"namespace": about.namespace, "name": name},
        "involvedObject": {
            "apiVersion": "v1" if kind == "Pod" else names.API_VERSION,
            "kind": kind,
            "namespace": about.namespace,
            "name": about.name,
            "uid": about.uid,
        },
        "type": "Normal" if reason in _NORMAL_REASONS else "Warning",
        "reason": reason,
        "message": message[:LONGEST_MESSAGE],
        "source": {"component": names.MANAGER},
        "firstTimestamp": timestamp,
        "lastTimestamp": timestamp,
        "count": 1,
    }
