import pytest

from gangop.kube import credentials
from gangop.sandbox.pki import Authority
from tests.kube.login import serving, who


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "pki")


@pytest.fixture
async def cluster(authority):
    async with serving(who, authority) as server:
        yield {"server": server, "certificate-authority": str(authority.certificate)}


@pytest.fixture
def minutes_pass(monkeypatch):
    """The kubeconfig is read again for each request."""
    monkeypatch.setattr(credentials, "REREAD_SECONDS", 0)
