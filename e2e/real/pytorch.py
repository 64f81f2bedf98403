"""examples/pytorch.yaml, changed as little as it takes to run on CPUs and to be paused."""

import yaml

from e2e.conftest import ROOT
from e2e.real.workloads import SHARED, TORCH

_LOOP = "for step in range(done + 1, 1001):\n"
_PAUSE = """\
    if step in {pauses}:
        print("paused before step", step)
        while not os.path.exists(f"/checkpoints/go-{{step}}"):
            __import__("time").sleep(0.2)
"""


def _replaced(text, changes):
    for old, new in changes.items():
        assert old in text, f"The example no longer has {old!r}"
        text = text.replace(old, new)
    return text


def cpu_example(cluster, ranks, pauses=(), **pod_fields):
    """Each rank fills a slot. Before each step in `pauses`, all wait for `proceed`."""
    manifest = yaml.safe_load((ROOT / "examples/pytorch.yaml").read_text())
    (spec,) = (each["spec"] for each in manifest["spec"]["template"]["cliques"])
    (main,) = spec["podSpec"]["containers"]
    changes = {
        "--nproc-per-node=4": "--nproc-per-node=1",
        'torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))': "torch.set_num_threads(1)",
        '"cuda"': '"cpu"',
        '"nccl"': '"gloo"',
        _LOOP: _LOOP + _PAUSE.format(pauses=list(pauses)),
    }
    main["command"] = _replaced("\0".join(main["command"]), changes).split("\0")
    main["image"] = TORCH
    (shared,) = (each["hostPath"] for each in spec["podSpec"]["volumes"] if "hostPath" in each)
    shared["path"] = f"{SHARED}/{cluster.namespace}"
    spec |= {"replicas": ranks, "podSpec": cluster.in_slot(spec["podSpec"] | pod_fields)}
    return manifest


def proceed(cluster, pod, step):
    cluster.execute(pod, f"touch /checkpoints/go-{step}")


def kill_worker(cluster, pod):
    """Kills the process that torchrun started, as the kernel would for its memory."""
    cluster.execute(pod, "kill -KILL $(cat /proc/1/task/1/children)")
