"""The parts of a podSpec that gangop reads or extends. The API server checks all the rest."""

from typing import Annotated

from pydantic import ConfigDict, Field

from gangop.api.schema import Model


class _Part(Model):
    model_config = ConfigDict(validate_by_name=False)


class _Named(_Part):
    name: str


class _Container(_Part):
    env: list[_Named] | None = None


class _Claim(_Part):
    resource_claim_template_name: str | None = None


class PodSpecOutline(_Part):
    containers: Annotated[list[_Container], Field(min_length=1)]
    init_containers: list[_Container] | None = None
    scheduling_gates: list[_Named] | None = None
    resource_claims: list[_Claim] | None = None
    scheduler_name: str | None = None
    priority_class_name: str | None = None

    @property
    def claim_templates(self) -> tuple[str, ...]:
        claimed = (claim.resource_claim_template_name for claim in self.resource_claims or ())
        return tuple(sorted({name for name in claimed if name}))
