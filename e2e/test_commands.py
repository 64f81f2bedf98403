"""The commands, as a user runs them."""

import json
import os
import signal
import ssl
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import pytest
import yaml

from e2e.cluster import until
from e2e.conftest import GANGOP
from gangop.sandbox.processes import free_ports
from tests.builders import compute_domain, twelve_plus_six


def gangop(*arguments, **environment):
    command = [*GANGOP, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, check=False
    )


def processes_using(directory):
    found = []
    for entry in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if str(directory).encode() in entry.read_bytes():
                found.append(int(entry.parent.name))
        except OSError:
            continue
    return found


def test_the_sandbox_needs_credentials_and_leaves_nothing_behind(tmp_path):
    directory = tmp_path / "a sandbox"
    try:
        started = gangop("sandbox", "up", "--dir", directory, "--racks=2", "--nodes-per-rack=3")
        script = f"{started.stdout}kubectl --cache-dir '{tmp_path}' get nodes -o name"
        listed = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True)
        assert len(listed.stdout.split()) == 6
        assert len(processes_using(directory)) == 5
        assert "already up" in gangop("sandbox", "up", "--dir", directory).stderr

        config = yaml.safe_load((directory / "kubeconfig").read_text())
        trust = ssl.create_default_context(cafile=directory / "pki/ca.crt")
        stranger = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
        )
        with pytest.raises(urllib.error.HTTPError, match="401"):
            stranger.open(config["clusters"][0]["cluster"]["server"] + "/version")
    finally:
        stopped = gangop("sandbox", "down", "--dir", directory)
    assert stopped.returncode == 0
    assert not directory.exists()
    until(lambda: not processes_using(directory))


def test_a_killed_sandbox_takes_its_servers_along(tmp_path):
    directory = tmp_path / "sandbox"
    assert gangop("sandbox", "up", "--dir", directory, "--racks=0").returncode == 0
    os.kill(int((directory / "supervisor.pid").read_text()), signal.SIGKILL)
    until(lambda: not processes_using(directory))
    assert "No sandbox was up" in gangop("sandbox", "down", "--dir", directory).stderr


def test_the_sandbox_touches_no_folder_that_is_not_its_own(tmp_path):
    (tmp_path / "logs").mkdir()
    assert "has other files" in gangop("sandbox", "up", "--dir", tmp_path).stderr
    gangop("sandbox", "down", "--dir", tmp_path)
    assert (tmp_path / "logs").is_dir()


def test_the_demo_fails_if_the_gangs_do_not_come_up(tmp_path):
    manifest = tmp_path / "short.yaml"
    manifest.write_text(yaml.safe_dump_all([compute_domain("rack", 19), twelve_plus_six()]))
    done = gangop("demo", manifest, "--timeout=3")
    assert (done.returncode, "did not come up" in done.stderr) == (1, True)


def test_a_cluster_that_is_down_gives_no_traceback(tmp_path):
    (port,) = free_ports(1)
    config = {
        "clusters": [{"name": "c", "cluster": {"server": f"https://127.0.0.1:{port}"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    }
    (tmp_path / "config").write_text(json.dumps(config))
    done = gangop("run", "--kubeconfig", tmp_path / "config")
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Cannot use the cluster")
