"""The search by levels against runs, exact arithmetic and an integer program, and its proofs."""

from dataclasses import astuple, replace
from fractions import Fraction

import numpy as np
import pytest
from level_networks import by_levels, chain, network_of, residual  # noqa: F401
from random_graphs import RandomGraph
from verifier_oracles import LIMIT, cube, exact_outputs, least_by_integer_program, query_of, random_layers

import preshrunk
from preshrunk.checker.checking import Flaw, check_proof, holds_at
from preshrunk.formats.networks import load_network, save_network
from preshrunk.model.activations import Sigmoid, Tanh
from preshrunk.model.certificate import COMBINE, SPLIT_BELOW, Proof
from preshrunk.model.deadline import Deadline
from preshrunk.model.level_proofs import FULL_REACH, SYMBOLS, TIGHTEN, has_levels
from preshrunk.model.network import Network
from preshrunk.model.query import Case, Or, output_bound
from preshrunk.problem.levels.building import LevelBuilder
from preshrunk.verifier import forms
from preshrunk.verifier.layerwise import alpha_crown, zonotope
from preshrunk.verifier.layerwise.crew import Crew
from preshrunk.verifier.layerwise.crown import BackSubstitution
from preshrunk.verifier.layerwise.obligation import LevelObligation
from preshrunk.verifier.layerwise.propagation import Thoroughness, propagate
from preshrunk.verifier.one_pass import OnePass
from preshrunk.verifier.solving import solve

pytestmark = pytest.mark.usefixtures("by_levels")
PASSES = [Thoroughness(), Thoroughness(FULL_REACH), Thoroughness(0, 99), Thoroughness(2, 1)]


def output_ranges(network, lower, upper, thoroughness):
    ends = [
        output_bound(j, Fraction(0), upper=side) for side in (True, False) for j in range(network.output_size)
    ]
    obligation = LevelObligation(LevelBuilder.of(network), Case(cube(network.input_size), Or(tuple(ends))))
    graph, crew = obligation.graph, Crew(np.zeros(1, bool), 2)
    with np.errstate(all="ignore"):
        found = propagate(
            graph, *obligation.unbounded(lower, upper), np.zeros(len(ends), bool), thoroughness, crew
        )
    if thoroughness.symbols != 99:
        rows = np.arange(len(ends))
        BackSubstitution(found.bounds, len(graph.levels) - 1, FULL_REACH, crew).tighten(
            rows, np.ones(len(rows))
        )
    least, most = found.bounds.lower[graph.levels[-1].span].reshape(2, -1)
    return least, -most, found


def proved(network, query, **settings):
    found = solve(network, query, timeout=LIMIT, record=True, **{"threads": 1} | settings)
    assert found.verdict == "unsat"
    check_proof(network, query, found.proof)
    return found.proof


@pytest.mark.parametrize("seed", range(60))
def test_bounds_hold_every_run_of_any_graph_and_close_in_on_a_point(seed, tmp_path):
    random = RandomGraph(seed)
    network = load_network(random.g.save(tmp_path, *random.outputs)).network
    centre, shifts = random.normal(network.input_size), random.rng.uniform(-2, 2, (50, network.input_size))
    for radius, thoroughness in [
        (1e-11, PASSES[seed % 4]),
        *((0.05, each) for each in PASSES[seed % 2 :: 2]),
    ]:
        lower, upper = centre.astype(float) - radius, centre.astype(float) + radius
        outputs = network.logits(np.clip(centre + radius * shifts, lower, upper))
        least, most, _ = output_ranges(network, lower, upper, thoroughness)
        assert (least <= outputs).all() and (outputs <= most).all()
        assert radius > 1e-3 or most == pytest.approx(least, abs=1e-4, rel=1e-4)


@pytest.mark.parametrize("thoroughness", PASSES)
def test_bounds_pay_for_rounding(thoroughness):
    weights, biases = random_layers(0, (6, 8, 8, 8))
    layers = [weight * 1e5 / 3 for weight in weights], biases
    point = np.random.default_rng(0).normal(size=6)
    layers[1][-1] = -Network.dense(*layers).logits(point)[0]  # all that is left of the outputs is rounding
    least, most, _ = output_ranges(Network.dense(*layers), point, point, thoroughness)
    assert all(
        low <= y <= high for low, y, high in zip(least, exact_outputs(*layers, point), most, strict=True)
    )


def test_a_residual_stream_is_read_once_and_each_use_of_a_weight_keeps_its_radius():
    network, rng = residual(0, 3, radius=1e-3), np.random.default_rng(0)
    assert max(len(level.terms) for level in LevelBuilder.of(network).levels) == 2
    point = rng.normal(size=16)
    least, most, _ = output_ranges(network, point, point, PASSES[1])

    def moved(term):
        if term.map.radius is None:
            return term
        shift = term.map.radius * rng.choice([-1, 1], term.map.weight.shape)
        return replace(term, map=replace(term.map, weight=term.map.weight + shift))

    for _ in range(20):
        other = network_of(
            [replace(each, terms=tuple(map(moved, each.terms))) for each in network.layers], 16
        )
        assert (least <= other(point)).all() and (other(point) <= most).all()
    at_centre = np.ptp(output_ranges(residual(0, 3), point, point, PASSES[1])[:2], axis=0)
    assert at_centre.max() < 1e-8 and (most - least).max() < 5


def test_rounding_does_not_swamp_a_deep_network():
    weights, biases = random_layers(0, (2, *[64] * 45, 1))
    network = Network.dense([1.4 * weight for weight in weights], biases)
    least, most, found = output_ranges(network, np.zeros(2), np.zeros(2), PASSES[2])
    assert found.zonotope.restarts and least <= network(np.zeros(2)) <= most < least + 0.02
    proof = proved(network, query_of(network, cube(2, Fraction(1, 10**6)), [[[1]]], least[0] - 1e-3))
    assert (proof.steps["kind"] == SYMBOLS).sum() == 2
    for shift, is_unsafe in ((1e-5, True), (-1e-5, False)):
        unsafe = output_bound(0, Fraction(network(np.zeros(2))[0, 0] + shift), upper=True)
        assert holds_at(network, unsafe, (Fraction(0),) * 2) == is_unsafe


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("side, radius, gap", [(2, 1, 1e-3), (5, 0.25, 0.05), (23, 0.01, 0.003)])
def test_verdicts_match_an_integer_program(side, radius, gap, threads):
    network, layers = chain(threads, side, (2, 2), (1, 1) if side == 2 else (side // 4 + 1, 2))
    least, box = least_by_integer_program(*layers, radius), cube(side**2, radius)
    proof = proved(network, query_of(network, box, [[[1]]], least - gap), threads=threads)
    assert has_levels(proof)
    query = query_of(network, box, [[[1]]], least + gap)
    found = solve(network, query, timeout=LIMIT, threads=threads)
    assert query.cases[0].unsafe.holds((), exact_outputs(*layers, found.counterexample.inputs))


def test_a_tightened_bound_stands_only_as_far_as_its_slopes_show(monkeypatch):
    monkeypatch.setattr(alpha_crown, "TREE_GROWTH", 1000.0)
    network, layers = chain(3, 5, (2, 2, 2), (2, 1, 1))
    query = query_of(network, cube(25, 0.4), [[[1]]], least_by_integer_program(*layers, 0.4) - 0.3)
    steps, entries = astuple(proved(network, query, threads=2))
    tightens = (steps["kind"] == COMBINE) & (steps["subject"] == TIGHTEN)
    firsts = (steps["count"].cumsum() - steps["count"])[tightens]
    assert len(firsts) > 5
    for first in firsts[:: len(firsts) // 5]:
        forged = entries.copy()
        forged["first"][first] += 0.01
        with pytest.raises(Flaw, match="do not show"):
            check_proof(network, query, Proof(steps, forged))


@pytest.mark.parametrize("side, radius", [(2, 1), (5, 0.5)])
def test_no_change_to_a_proof_shows_what_is_false(side, radius, monkeypatch):
    monkeypatch.setattr(alpha_crown, "TREE_GROWTH", 1000.0)
    network, layers = chain(3, side, (2, 2), (side // 4 + 1, 1))
    least, box, rng = (
        least_by_integer_program(*layers, radius),
        cube(side**2, radius),
        np.random.default_rng(0),
    )
    proof = proved(network, query_of(network, box, [[[1]]], least - 0.1))
    assert {COMBINE, SPLIT_BELOW} <= set(proof.steps["kind"].tolist())
    for trial in range(40):
        steps, entries = proof.steps.copy(), proof.entries.copy()
        for name in ("first", "second"):
            chosen = rng.random(len(entries)) < trial / 40
            entries[name][chosen] *= rng.choice([0, -1, 0.5, 1e200][: 1 + trial % 4], chosen.sum())
        entries["variable"] = rng.permutation(entries["variable"]) if trial % 7 == 6 else entries["variable"]
        steps["point"] += rng.normal(size=len(steps)) * (trial % 5 == 4)
        with pytest.raises(Flaw):
            check_proof(network, query_of(network, box, [[[1]]], least + 1e-4), Proof(steps, entries))


@pytest.mark.parametrize("activation", [None, Sigmoid(), Tanh()])
def test_conditions_that_fail_only_together_and_several_groups(activation):
    network, _ = chain(0, 2, (2,), (1,), activation, outputs=2)
    outputs = network(np.random.default_rng(0).uniform(-1.5, 1.5, (20_000, 4)).clip(-1, 1))
    groups = [[[1, 0.2], [-1, 0.2]], [[0, 1]]]
    least = min((outputs @ np.transpose(group)).max(axis=1).min() for group in groups)
    proved(network, query_of(network, cube(4), groups, least - 0.1))
    assert solve(network, query_of(network, cube(4), groups, least + 1e-3), timeout=LIMIT).verdict == "sat"


def test_a_zonotope_that_outgrows_its_memory_ends_and_the_proof_stands(monkeypatch):
    monkeypatch.setattr(zonotope, "SYMBOL_BYTES", 0)
    monkeypatch.setattr(zonotope, "SYMBOL_BYTES_PER_VARIABLE", 30)
    network, layers = chain(0, 2, (2, 2), (1, 1))
    proof = proved(network, query_of(network, cube(4), [[[1]]], least_by_integer_program(*layers) - 0.3))
    assert {1, 2} & set(proof.steps["subject"][proof.steps["kind"] == SYMBOLS].tolist())


def test_a_circuit_takes_over_where_it_fits_and_splits_are_needed(monkeypatch):
    monkeypatch.setattr(forms, "MOST_FOR_CIRCUITS", 2**20)
    network, layers = chain(3, 5, (2, 2), (2, 1))
    box, least = cube(25, 0.5), least_by_integer_program(*layers, 0.5)
    easy, hard = (query_of(network, box, [[[1]]], least - gap) for gap in (9, 1e-4))
    proof = proved(network, replace(easy, cases=easy.cases + hard.cases))
    assert ((proof.steps["kind"] == SYMBOLS) & (proof.steps["subject"] < 0)).sum() == 1


def test_first_bounds_alone_are_sound_and_near():
    network, layers = chain(0, 5, (2, 2), (2, 1))
    unsafe, ends = output_bound(0, Fraction(0), upper=True), np.full(25, 0.05)
    least = least_by_integer_program(*layers, 0.05)
    assert least - 0.1 < OnePass(network).margins(unsafe, -ends, ends, Deadline(None))[0] <= least + 1e-6


@pytest.mark.parametrize("arithmetic", ["real", "float32"])
@pytest.mark.parametrize("verdict, shift", [("unsat", -1), ("sat", 0.01)])
def test_files_get_certificates_that_check(verdict, shift, arithmetic, tmp_path):
    network, certificate = residual(1, 2), tmp_path / "p.cert"
    save_network(network, path := tmp_path / "net.onnx")
    query = query_of(network, cube(16, Fraction(1, 64)), [[[1, 0]]], network(np.zeros(16))[0, 0] + shift)
    assert preshrunk.verify(path, query, arithmetic=arithmetic, certificate=certificate).verdict == verdict
    assert preshrunk.check(path, query, certificate).claim == verdict
    assert preshrunk.check(path, query, certificate)
    assert (b'"format_version": 4' in certificate.read_bytes()) == (verdict == "unsat")
