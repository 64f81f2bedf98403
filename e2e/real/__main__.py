"""`make e2e-real`: real containers on real kubelets. Other arguments go to pytest, such as -k."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from e2e.real.lab import dockerfile, images, packages
from e2e.real.suite import ROOT, say
from gangop.sandbox import binaries
from gangop.sandbox.processes import SandboxError

# When this process ends, even by SIGKILL, the kernel ends all that runs in the namespaces.
_PRIVATE = (
    *("setpriv", "--pdeathsig=KILL"),
    *("unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"),
)


def chosen_command():
    parser = argparse.ArgumentParser("python -m e2e.real", description=__doc__, allow_abbrev=False)
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--bench", action="store_true", help="time a first start and a restart")
    instead.add_argument("--shell", action="store_true", help="open a shell beside the cluster")
    options, rest = parser.parse_known_args()
    if options.shell:
        return ["bash", *rest]
    return [sys.executable, "-m", "e2e.real.bench" if options.bench else "e2e.real.suite", *rest]


def check_the_machine():
    if sys.platform != "linux" or os.geteuid() != 0:
        sys.exit("make e2e-real needs root on Linux, to run containers. `make test` needs none.")
    if not shutil.which("apt-get"):
        sys.exit("make e2e-real needs Debian, whose packages it unpacks. Try `make e2e-kind`.")
    tried = subprocess.run([*_PRIVATE, "true"], capture_output=True, text=True, check=False)
    if tried.returncode:
        sys.exit(f"make e2e-real needs the right to make namespaces. {tried.stderr.strip()}")


def run_lab(lab, command):
    for name in "images", "logs", "state", "tmp":
        (lab / name).mkdir()

    def build():
        (lab / "gangop.tar").symlink_to(dockerfile.build())
        say("gangop's image is built")

    def fetch_the_rest():
        packages.helm()
        (lab / "torch").symlink_to(packages.torch())

    with ThreadPoolExecutor(8) as pool:
        small = pool.submit(images.small, lab / "images")
        binaries.fetch()
        packages.coredns()
        later = [pool.submit(build), pool.submit(fetch_the_rest)]
        small.result()
        inside = [*_PRIVATE, sys.executable, "-m", "e2e.real.lab.main", lab, *command]
        process = subprocess.Popen(inside, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(ROOT)})
        try:
            for each in as_completed(later):
                each.result()
            return process.wait()
        finally:
            process.kill()
            process.wait()


def main():
    command = chosen_command()
    check_the_machine()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    lab, status = Path(tempfile.mkdtemp(prefix="gangop-real-")), 1
    say("Starting real nodes")
    try:
        status = run_lab(lab, command)
    except SandboxError as error:
        print(error, file=sys.stderr)
    except KeyboardInterrupt:
        status = 130
    finally:
        if status not in (0, 130) and any((lab / "logs").iterdir()):
            kept = shutil.move(lab / "logs", f"{lab}-logs")
            print(f"The logs of the nodes and the control plane are in {kept}", file=sys.stderr)
        shutil.rmtree(lab)
    say("Done")
    return status


if __name__ == "__main__":
    sys.exit(main())
