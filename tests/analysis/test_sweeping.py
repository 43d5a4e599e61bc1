from dataclasses import replace

import numpy as np
import pytest
from analysis_oracles import kinks, random_network, spike

from preshrunk import box
from preshrunk.analysis import sweeping
from preshrunk.analysis.sweeping import tighten
from preshrunk.analysis.tightening import RangeTightening
from preshrunk.verifier.allowance import Allowance


class Counted(Allowance):
    """Its clock is the count of branches, a second for each, so that every run is the same."""

    def __init__(self, branches):
        super().__init__(branches, threads=1)
        self.boxes = set()

    @property
    def seconds(self):
        return float(self.branches)

    def solve(self, network, query, branches):
        self.boxes.update(case.box for case in query.cases)
        found = super().solve(network, query, min(branches, self.left))
        return replace(found, seconds=max(found.branches, 1))


def started(network, boxes, allowance, points=None, tolerance=None):
    points = np.array([boxes[0].outer[0]]) if points is None else points
    search = RangeTightening(network, boxes, points, tolerance)
    search.start(allowance)
    return search


@pytest.mark.parametrize("seed", range(4))
def test_every_stage_of_a_sweep_encloses_the_exact_ranges(seed, monkeypatch):
    monkeypatch.setattr(sweeping, "_CELL", 1e-3)
    monkeypatch.setattr(sweeping, "_SHORTEST", 1.0)
    network, allowance = random_network(seed, [1, 24, 24, 24, 3]), Counted(250)
    exact = network(np.concatenate([kinks(network, -9, -1), kinks(network, 0.5, 7)]))
    truth = np.hstack([exact, -exact]).max(axis=0)
    search = started(network, [box(-9, -1), box(0.5, 7)], allowance, tolerance=1e-6)
    for _ in tighten(search, allowance):
        assert (search.attained <= truth + 1e-12).all() and (truth <= search.proved).all()
    assert len(allowance.boxes) > 2


def test_a_sweep_finds_a_peak_in_any_cell():
    for place in (0.0625, 0.5, 0.9375):
        allowance = Counted(600)
        search = started(spike(place, 2**-16), [box(0, 1)], allowance, tolerance=0.01)
        list(tighten(search, allowance))
        assert search.has_converged and 0.99 <= search.attained[0] <= 1 <= search.proved[0]


def test_a_sweep_proves_more_than_attempts_on_the_whole_region():
    network, region = random_network(1, [4, *[30] * 6, 2]), [box(-8 * np.ones(4), 8)]
    points = np.random.default_rng(0).uniform(-8, 8, (20000, 4))
    gaps = []
    for limit in (2500, 4000):
        swept = started(network, region, allowance := Counted(limit), points)
        list(tighten(swept, allowance))
        whole = started(network, region, allowance := Counted(limit), points)
        while not allowance.is_spent:
            whole.step(allowance)
        gaps.append([np.max(each.proved - each.attained) for each in (swept, whole)])
        outputs = network(points)
        assert (np.hstack([outputs, -outputs]) <= swept.proved).all()
    assert np.prod(gaps, axis=0)[0] < np.prod(gaps, axis=0)[1], gaps
