"""What the planner knows of the objects with which a gang asks a node autoscaler for nodes."""

from typing import Final, NamedTuple

from gangop.planning.model.records import OwnedObject, record

PROVISIONING_REQUEST: Final = "ProvisioningRequest"
CAPACITY_BUFFER: Final = "CapacityBuffer"
POD_TEMPLATE: Final = "PodTemplate"
KINDS = PROVISIONING_REQUEST, CAPACITY_BUFFER, POD_TEMPLATE
BOOKING_EXPIRED = "BookingExpired"


class Answer(NamedTuple):
    """A condition that an autoscaler has set."""

    type: str
    holds: bool
    words: str


@record
class RequestPart(OwnedObject):
    """An object of one of those kinds."""

    gang: str | None
    answers: tuple[Answer, ...]
