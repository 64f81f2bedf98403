"""The names, labels and annotations of the public contract."""

GROUP = "gangop.io"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

GATE = "gangop.io/gang"

MANAGED_BY = "app.kubernetes.io/managed-by"
MANAGER = "gangop"
DEFAULT_SCHEDULER = "default-scheduler"
SYSTEM_NAMESPACE = "gangop-system"
# On all that an install makes: the operator's namespace.
INSTALLED_IN = "gangop.io/installed-in"
SET = "gangop.io/podcliqueset"
SET_REPLICA = "gangop.io/podcliqueset-replica-index"
GANG = "gangop.io/podgang"
CLIQUE = "gangop.io/clique"
POD_INDEX = "gangop.io/podclique-pod-index"
SCALING_GROUP = "gangop.io/podcliquescalinggroup"
GROUP_REPLICA = "gangop.io/podcliquescalinggroup-replica-index"
REVISION = "gangop.io/revision"
ATTEMPT = "gangop.io/attempt"
# On a slot's volume claim: the UID of the set that deletes it once the slot is scaled in.
DELETE_WHEN_SCALED = "gangop.io/delete-when-scaled"

# The UIDs of the ComputeDomains that a pod's claims were generated for.
COMPUTE_DOMAINS = "gangop.io/compute-domains"

BARRIER = "gangop-wait"
RELEASED = "gangop.io/released"

DEVICE_BARRIER = "gangop-devices"
DEVICES_READY = "gangop.io/devices-ready"
PREFLIGHT = "gangop-preflight"
FOUNDING = "gangop.io/founding"

GANG_READY = "gangop.io/gang-ready"
VIRTUAL_DRIVER = "gang.gangop.io"
VIRTUAL_CLAIM = "gangop-gang-ready"
NO_NICS = (VIRTUAL_DRIVER, "compute-domain.nvidia.com")
# On a claim template: the `devices` that it was made from, and the namespaces that may use it.
DEVICES = "gangop.io/devices"
SHARE_WITH = "gangop.io/share-with"

MNNVL_GROUP = "gangop.io/mnnvl-group"
MNNVL_SCOPE = "gangop.io/mnnvl-scope"
COMPUTE_DOMAIN = "gangop.io/compute-domain"
COMPUTE_DOMAIN_CRD = "computedomains.resource.nvidia.com"

HOLDER = "gangop.io/holder"
HOLDER_FINALIZER = "gangop.io/cascade"
# On a holder and on its fractions: the reservation's name and UID, joined by a slash.
RESERVATION = "gangop.io/reservation"
RESERVATION_VARIABLE = "GANGOP_GPU_RESERVATION"
RESERVATION_CRD = "gpureservations.gangop.io"
DEVICES_CLAIM = "gangop-devices"
SHARE_CLAIM = "gangop-gpu"

# On a pod that was created with no gate: the node that it is pinned to.
PROMISED = "gangop.io/promised"

# On a placeholder: a label with the UID of its set, and the gate that is never lifted.
PLACEHOLDER = "gangop.io/placeholder"
# On a placeholder: the namespace and the hostname of the pod whose place it holds.
PLACEHOLDER_FOR = "gangop.io/placeholder-for"

# On a spare: a label with the name of its gang.
SPARE = "gangop.io/spare"

# On what gangop makes to ask for nodes: a label with the name of the gang.
NODE_REQUEST = "gangop.io/node-request"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"

SPEC_DIGEST = "gangop.io/spec-digest"
# What a pod is, kept apart from its labels because people edit those.
IDENTITY = "gangop.io/identity"
IDENTITY_LABELS = (SET_REPLICA, GROUP_REPLICA, CLIQUE, POD_INDEX, ATTEMPT, REVISION)

MAX_HOSTNAME = 63
MAX_PODS = 100_000
# Each has an entry on its PodGang until it is bound, and an object holds about 1.5 MB.
MAX_FITTED_PODS = 10_000
MAX_QUORUM = 5000  # This bounds the cost of the search for an exact fill.


def join(*parts: str | int | None) -> str:
    """Builds a generated name, leaving out the parts that do not apply."""
    return "-".join([str(part) for part in parts if part is not None])
