import pytest
from hypothesis import HealthCheck, settings

from gangop.operator.process.main import tune_collector
from gangop.planning.model.snapshot import Config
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


def pytest_collection_finish():
    tune_collector()  # As in the operator. Else each collection walks all the collected tests.


@pytest.fixture
def direct_launch():
    """As shipped, unless the test is marked with `both_paths` or `gated_path`."""
    return Config.direct_launch


@pytest.fixture
def rig(direct_launch):
    return Rig(direct_launch=direct_launch)
