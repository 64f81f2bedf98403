"""Grouping a gang's fractions runs on the event loop, so it must not try each with every other."""

from fractions import Fraction

import pytest

from gangop.planning.gpu_sharing.binning import MOST_BINS_TRIED, Binner


class _Plain(Binner):
    """Its fractions are their own sizes."""

    def __init__(self):
        self.looks = 0

    def size(self, fraction):
        self.looks += 1
        return fraction


@pytest.mark.parametrize(
    ("size", "agree", "gpus"), [("3/5", True, 600), ("2/5", True, 300), ("1/10", False, 600)]
)
def test_the_work_grows_with_the_number_of_fractions_and_no_faster(size, agree, gpus):
    binner, fractions = _Plain(), [Fraction(size)] * 600

    def may_share(together):
        return sum(map(binner.size, together)) <= 1 and agree

    assert len(binner.group(fractions, may_share)) == gpus
    assert binner.looks < 3 * MOST_BINS_TRIED * len(fractions)
