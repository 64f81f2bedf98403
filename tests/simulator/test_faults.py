"""A quick share of the simulator's runs. `make simulate` has the rest."""

import pkgutil
import subprocess
import sys

import pytest

from tests.simulator import crashes, mutations


def simulate(*arguments):
    """In a process of its own, which has the hash seed that a replay will have."""
    command = [sys.executable, "-m", "tests.simulator", *arguments]
    done = subprocess.run(command, cwd=mutations.ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout.splitlines()


def test_the_invariants_hold_under_seeded_faults_and_a_seed_replays_exactly():
    lines = simulate("--seeds", "0:30", "--digests")
    assert simulate("--seed", "29")[-1] == lines[29]
    for path in "a direct launch", "a pass over part of a set", "a preemption by gangop":
        assert any(line.endswith(f" with {path}") for line in lines)


@pytest.mark.parametrize("name", crashes.SCENARIOS)
def test_a_crash_changes_neither_the_end_nor_the_tally_of_pods(name):
    # An odd stride takes crashes before and after a write in turn.
    assert crashes.sweep(name, stride=17)


@pytest.mark.parametrize("mutation", mutations.MUTATIONS, ids=lambda each: each.what)
def test_each_mutation_patches_a_function_that_exists(mutation):
    real = pkgutil.resolve_name(mutation.target)
    assert callable(real)
    with mutation.applied():
        assert pkgutil.resolve_name(mutation.target) is not real
