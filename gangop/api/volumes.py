"""A clique's volumes that outlive its pods. The fields are those of a StatefulSet."""

from typing import Annotated, Literal

from pydantic import Field

from gangop.api.schema import DNS_LABEL, Embedded, UserModel

Retention = Literal["Retain", "Delete"]


class VolumeClaimMetadata(UserModel):
    name: Annotated[str, Field(max_length=63, pattern=DNS_LABEL)]
    """The name by which containers mount the volume. A slot's claim is <name>-<hostname>."""
    labels: dict[str, str] | None = None
    """Labels for each claim."""
    annotations: dict[str, str] | None = None
    """Annotations for each claim."""


class VolumeClaimTemplate(UserModel):
    api_version: Literal["v1"] | None = None
    """It may be left out."""
    kind: Literal["PersistentVolumeClaim"] | None = None
    """It may be left out."""
    metadata: VolumeClaimMetadata
    """The volume's name, and the marks of each claim."""
    spec: Embedded
    """The spec of each claim: see `kubectl explain persistentvolumeclaim.spec`."""


class RetentionPolicy(UserModel):
    when_deleted: Retention | None = None
    """What becomes of the claims when the set is deleted. Defaults to Retain."""
    when_scaled: Retention | None = None
    """What becomes of a slot's claims when it is scaled in, or its clique is removed. Defaults to
    Retain."""


VolumeClaimTemplates = Annotated[list[VolumeClaimTemplate], Field(max_length=16)]
