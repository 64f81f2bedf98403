"""One bridge joins the nodes, and routes between their pods. Nothing leads out of it."""

from pathlib import Path

from e2e.real.lab.packages import run

# There is no kube-proxy, so these two servers listen on their Services' own addresses.
API, DNS = "10.96.0.1", "10.96.0.10"
_ROUTER, _BRIDGE = "10.200.0.1", "switch"


def address(index):
    return f"10.200.0.{index + 10}"


def pod_range(index):
    return f"10.244.{index}.0/24"


def _ip(*commands, inside=None):
    for command in commands:
        run("ip", *(["-n", inside] if inside else []), *command.split())


def create():
    _ip("link set lo up", f"link add {_BRIDGE} type bridge")
    # A bridge with no address of its own takes a port's, and changes it as ports come.
    _ip(f"link set {_BRIDGE} address 02:00:00:00:00:01 up")
    _ip(*(f"address add {each} dev {_BRIDGE}" for each in (f"{_ROUTER}/24", API, DNS)))
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")


def attach(name, index):
    _ip(
        f"netns add {name}",
        f"link add {name} type veth peer name eth0 netns {name}",
        f"link set {name} master {_BRIDGE} up",
        f"route add {pod_range(index)} via {address(index)}",
    )
    _ip(
        "link set lo up",
        "link set eth0 up",
        f"address add {address(index)}/24 dev eth0",
        f"route add default via {_ROUTER}",
        inside=name,
    )


def plug(name, connected):
    _ip(f"link set {name} {'up' if connected else 'down'}")
