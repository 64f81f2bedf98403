"""What the earlier stages of a pass have returned, which is all that status is made from."""

from typing import NamedTuple

from gangop.planning.admission.results import Admitted
from gangop.planning.children.stage import Children
from gangop.planning.devices.stage import DeviceWaits
from gangop.planning.grouping.stage import Grouping
from gangop.planning.holds.stage import Held
from gangop.planning.launch.stage import Launched
from gangop.planning.moves.stage import Moved
from gangop.planning.provisioning.stage import Provisioned
from gangop.planning.recovery.stage import Recovered
from gangop.planning.scheduling.topology import Topologies
from gangop.planning.spares.stage import Spares


class Findings(NamedTuple):
    topologies: Topologies
    devices: DeviceWaits
    recovered: Recovered
    children: Children
    grouping: Grouping
    admitted: Admitted
    moved: Moved
    held: Held
    launched: Launched
    spares: Spares
    provisioned: Provisioned
