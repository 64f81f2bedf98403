from datetime import timedelta
from fractions import Fraction

import pytest

from gangop.api import crds, reference
from gangop.api.status import Reason
from gangop.api.units import parse_duration, parse_quantity
from tests.commands import ROOT


def test_the_crds_are_not_stale():
    stored = {path.name: path.read_text() for path in (ROOT / "crds").iterdir()}
    assert stored == crds.files(), "Run `make crds`."


def test_the_reference_is_not_stale():
    assert (ROOT / "docs/reference/api.md").read_text() == reference.text(), "Run `make crds`."


def test_the_demo_that_is_packaged_is_the_example():
    packaged = ROOT / "gangop/cli/templates/nvl72.yaml"
    assert packaged.read_text() == (ROOT / "examples/nvl72.yaml").read_text()


@pytest.mark.parametrize("kind", crds.KINDS, ids=lambda kind: kind.name)
def test_every_field_has_a_description(kind):
    def undescribed(schema, path):
        for name, child in schema.get("items", schema).get("properties", {}).items():
            if not child.get("description"):
                yield f"{path}.{name}"
            yield from undescribed(child, f"{path}.{name}")

    schema = crds.definition(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert list(undescribed(schema, "")) == [".apiVersion", ".kind", ".metadata"]


def test_the_manual_explains_every_reason():
    manual = (ROOT / "docs/reference/status.md").read_text()
    explained = " ".join(row.split("|")[1] for row in manual.splitlines() if row.startswith("|"))
    assert [reason for reason in Reason if f"`{reason}`" not in explained] == []


def test_durations():
    assert parse_duration("1h30m") == parse_duration("1.5h") == timedelta(minutes=90)
    for bad in ("", "0s", "5", "-1s", "1d", "1 h", "1s\n", "9" * 30 + "h"):
        with pytest.raises(ValueError, match="such as 90s"):
            parse_duration(bad)


def test_quantities():
    expected = {"100m": Fraction(1, 10), "2Gi": 2**31, "1e3": 1000, "1E": 10**18, "1.5k": 1500}
    assert {text: parse_quantity(text) for text in expected} == expected
    for bad in ("", "1K", "1e999999999", "one"):
        with pytest.raises(ValueError, match="not a quantity"):
            parse_quantity(bad)
