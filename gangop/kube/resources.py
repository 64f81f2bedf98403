"""Where each kind lives in the API."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Resource:
    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        parts = ["apis" if "/" in self.api_version else "api", self.api_version]
        if namespace and self.namespaced:
            parts += ["namespaces", quote(namespace, safe="")]
        parts += [self.plural, quote(name, safe=""), subresource]
        return "/" + "/".join(part for part in parts if part)

    def manifest(self, name: str, namespace: str = "", **fields: Any) -> Json:
        meta = {"name": name} | ({"namespace": namespace} if namespace else {})
        return {"apiVersion": self.api_version, "kind": self.kind, "metadata": meta, **fields}

    @property
    def qualified_name(self) -> str:
        """The name that its CustomResourceDefinition would have."""
        group = self.api_version.rpartition("/")[0]
        return f"{self.plural}.{group}" if group else self.plural


RBAC = "rbac.authorization.k8s.io/v1"
_CRDS = "apiextensions.k8s.io/v1"
_DRA = "resource.k8s.io/v1"
_STORAGE = "storage.k8s.io/v1"

CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
EVENTS = Resource("v1", "Event", "events")
NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
NODES = Resource("v1", "Node", "nodes", namespaced=False)
PODS = Resource("v1", "Pod", "pods")
QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
VOLUME_CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes", namespaced=False)
STORAGE_CLASSES = Resource(_STORAGE, "StorageClass", "storageclasses", namespaced=False)
STORAGE_CAPACITIES = Resource(_STORAGE, "CSIStorageCapacity", "csistoragecapacities")
CSI_NODES = Resource(_STORAGE, "CSINode", "csinodes", namespaced=False)
CSI_DRIVERS = Resource(_STORAGE, "CSIDriver", "csidrivers", namespaced=False)
SERVICES = Resource("v1", "Service", "services")
SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
REVISIONS = Resource("apps/v1", "ControllerRevision", "controllerrevisions")
DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
DAEMON_SETS = Resource("apps/v1", "DaemonSet", "daemonsets")
AUTOSCALERS = Resource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
DISRUPTION_BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
CLUSTER_ROLES = Resource(RBAC, "ClusterRole", "clusterroles", namespaced=False)
CLUSTER_ROLE_BINDINGS = Resource(
    RBAC, "ClusterRoleBinding", "clusterrolebindings", namespaced=False
)
CRDS = Resource(_CRDS, "CustomResourceDefinition", "customresourcedefinitions", namespaced=False)
CLAIMS = Resource(_DRA, "ResourceClaim", "resourceclaims")
CLAIM_TEMPLATES = Resource(_DRA, "ResourceClaimTemplate", "resourceclaimtemplates")
DEVICE_CLASSES = Resource(_DRA, "DeviceClass", "deviceclasses", namespaced=False)
RESOURCE_SLICES = Resource(_DRA, "ResourceSlice", "resourceslices", namespaced=False)
# Which of these versions is served depends on the release of Kubernetes.
DEVICE_TAINT_RULES = tuple(
    Resource(f"resource.k8s.io/{version}", "DeviceTaintRule", "devicetaintrules", namespaced=False)
    for version in ("v1", "v1beta2", "v1alpha3")
)
POD_TEMPLATES = Resource("v1", "PodTemplate", "podtemplates")
_AUTOSCALING = "autoscaling.x-k8s.io"
PROVISIONING_REQUESTS = Resource(
    f"{_AUTOSCALING}/v1", "ProvisioningRequest", "provisioningrequests"
)
CAPACITY_BUFFERS = Resource(f"{_AUTOSCALING}/v1beta1", "CapacityBuffer", "capacitybuffers")
# In the order in which they are withdrawn: a request goes before the templates that it names.
NODE_REQUESTS = PROVISIONING_REQUESTS, CAPACITY_BUFFERS, POD_TEMPLATES
COMPUTE_DOMAINS = Resource("resource.nvidia.com/v1beta1", "ComputeDomain", "computedomains")
