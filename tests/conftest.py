import pytest
from hypothesis import HealthCheck, settings

from tests.rig import Rig

# The same examples on every run, and no timing rules.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=3000)
settings.load_profile("seeded")


@pytest.fixture
def rig():
    return Rig()
