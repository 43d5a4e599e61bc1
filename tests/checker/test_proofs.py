"""Every proof that the verifier records stands, and no edit makes one stand for a false claim."""

from dataclasses import replace
from fractions import Fraction
from functools import cache

import numpy as np
import pytest
from verifier_oracles import LIMIT, at_most, cube, query_of, random_network

from preshrunk.checker.checking import Flaw, check_proof
from preshrunk.formats.certificate import decode_certificate, encode_certificate
from preshrunk.model import certificate as kinds
from preshrunk.model.activations import Clip, Relu, Sigmoid, Sin, Square, Tanh
from preshrunk.model.certificate import ENTRY, STEP, Certificate, Proof
from preshrunk.model.network import Network, Term
from preshrunk.model.query import Box, Case, Query
from preshrunk.verifier.recording import journal
from preshrunk.verifier.solving import solve

GROUPS = [[[1, -1], [1, 0]], [[0, 1]]]
SHAPES = {
    "few inputs": ((3, 12, 12, 2), Relu()),
    "wide": ((3, 90, 90, 90, 2), Relu()),
    "many inputs": ((20, 14, 14, 2), Relu()),
    "lemmas": ((20, 20, 20, 20, 20, 20, 2), Relu()),
    "leaky": ((3, 8, 8, 2), Relu(0.1)),
    "clip": ((3, 8, 8, 2), Clip(np.full(8, -0.5), np.full(8, 0.5))),
    "sigmoid": ((3, 8, 8, 2), Sigmoid()),
    "tanh": ((2, 8, 8, 2), Tanh()),
    "tanh, many inputs": ((20, 4, 4, 2), Tanh()),
    "sin": ((2, 6, 6, 2), Sin()),
    "square": ((2, 6, 6, 2), Square()),
}
SPLITS = kinds.SPLIT_BELOW, kinds.SPLIT_ABOVE


def margin(network, point):
    outputs = network(point)[0]
    return min((np.array(group) @ outputs).max() for group in GROUPS)


@cache
def proved(shape):
    """A network, a point of its box, and the proof of a bound that is a little below that point's margin."""
    network = random_network(1, *SHAPES[shape])
    box, point = cube(network.input_size), np.zeros(network.input_size)
    gap = 0.9 if shape == "lemmas" else 0.01  # so deep a network takes too long for less
    while True:
        query = query_of(network, box, GROUPS, margin(network, point) - gap)
        found = solve(network, query, threads=1, record=True, timeout=LIMIT)
        if not found.counterexample:
            return network, query, point, found.proof
        point = found.counterexample.inputs


def stands(network, query, proof):
    try:
        check_proof(network, query, decode_certificate(encode_certificate(Certificate("real", proof))).proof)
    except Flaw:
        return False
    return True


def proof_of(*steps):
    """Each step is its kind, subject and point, and then its entries."""
    entries = [entry for step in steps for entry in step[3:]]
    return Proof(np.array([(*step[:3], len(step) - 3) for step in steps], STEP), np.array(entries, ENTRY))


def without(proof, dropped):
    kept = np.ones(len(proof.steps), bool)
    kept[dropped] = False
    return Proof(proof.steps[kept], proof.entries[np.repeat(kept, proof.steps["count"])])


def mutated(proof, rng):
    steps, entries = proof.steps.copy(), proof.entries.copy()
    owners = np.repeat(steps["kind"], steps["count"])
    step = rng.integers(len(steps))
    match rng.integers(6):
        case 0:
            return without(proof, step)
        case 1:
            steps["point"][np.isin(steps["kind"], SPLITS)] += rng.normal() * 10.0 ** rng.integers(-4, 1)
        case 2:
            entries["second"][owners == kinds.COMBINE] *= rng.choice([0, -1, 1.1, 1e99, 1e290, 1e-320])
        case 3:
            entries["first"][owners == kinds.COMBINE] += rng.normal()
        case 4:
            entries["first"][owners == kinds.BOUNDS] += 10.0 ** rng.integers(-4, 1)
        case 5:
            steps["kind"][step], steps["subject"][step] = rng.integers(8), rng.integers(-2, 40)
    return Proof(steps, entries)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_proof_stands_and_no_mutation_proves_a_bound_that_a_point_breaks(shape):
    network, query, point, proof = proved(shape)
    assert stands(network, query, proof)
    false, rng = (
        query_of(network, query.cases[0].box, GROUPS, margin(network, point) + 1e-9),
        np.random.default_rng(0),
    )
    assert not stands(network, false, proof)
    for _ in range(4 if len(proof.steps) > 2000 else 30):
        assert not stands(network, false, mutated(proof, rng))


def test_a_file_holds_the_proof_and_its_outline_holds_the_multipliers():
    proof = proved("tanh")[3]
    content = encode_certificate(Certificate("real", proof))
    owners = np.repeat(proof.steps["kind"], proof.steps["count"])
    whole, outline = (decode_certificate(content, outline=wanted).proof for wanted in (False, True))
    assert (whole.steps.tolist(), whole.entries.tolist()) == (proof.steps.tolist(), proof.entries.tolist())
    assert outline.entries.tolist() == proof.entries[owners == kinds.COMBINE].tolist() != []
    assert outline.steps["count"].sum() == len(outline.entries)
    assert outline.steps["point"].tolist() == proof.steps["point"].tolist()


def test_the_examples_take_every_way_of_splitting():
    few, many = proved("few inputs")[3].steps, proved("lemmas")[3].steps
    assert (few["subject"][few["kind"] == kinds.SPLIT_BELOW] < 3).any()
    assert (many["subject"][many["kind"] == kinds.SPLIT_BELOW] >= 20).all()
    is_lemma = (many["kind"][:-1] == kinds.SPLIT_ABOVE) & (many["kind"][1:] == kinds.SPLIT_BELOW)
    assert is_lemma.any()


@pytest.mark.parametrize("shape", ["few inputs", "many inputs"])
def test_each_kind_of_damage_is_noticed(shape):
    network, query, point, proof = proved(shape)
    owners = np.repeat(proof.steps["kind"], proof.steps["count"])
    for leaf in np.flatnonzero(proof.steps["kind"] == kinds.LEAF)[::-1][:10]:
        assert not stands(network, query, without(proof, leaf))

    moved = proof.steps.copy()
    moved["point"][np.isin(moved["kind"], SPLITS)] += 0.3
    assert not stands(network, query, replace(proof, steps=moved))
    for kind, field, change in ((kinds.COMBINE, "second", -5), (kinds.BOUNDS, "first", -5)):
        entries = proof.entries.copy()
        entries[field][owners == kind] += change
        assert not stands(network, query, replace(proof, entries=entries))

    last = network.layers[-1]
    lowered = replace(network, layers=(*network.layers[:-1], replace(last, bias=last.bias - [0.04, 0.02])))
    assert margin(lowered, point) < margin(network, point) - 0.01
    assert not stands(lowered, query, proof)
    assert not stands(random_network(2, *SHAPES[shape]), query, proof)


def test_every_case_and_every_disjunct_must_be_covered():
    network, query, _, proof = proved("few inputs")
    case = query.cases[0]
    assert not stands(network, replace(query, cases=(case, case)), proof)
    reachable = replace(case.unsafe, parts=(*case.unsafe.parts, at_most([1, 0], 100)))
    assert not stands(network, replace(query, cases=(replace(case, unsafe=reachable),)), proof)
    assert not stands(network, replace(query, cases=(replace(case, box=cube(3, 2)),)), proof)


LINE = Network.dense([[[1.0]]], [[0.0]])  # variable 0 is X, 1 is Y, and the conditions follow
START, LEAF = (kinds.BOUNDS, 0, 0), (kinds.LEAF, 0, 0)


@pytest.mark.parametrize(
    "steps",
    [
        [LEAF],
        [(kinds.COMBINE, 1, 0, (3, 0, 1)), LEAF],
        [(kinds.BOUNDS, 0, 0, (0, 0.5, 1)), LEAF],
        [(kinds.BOUNDS, 0, 0, (1, 1, -1)), LEAF],
        [(kinds.BOUNDS, 0, 0, (3, 0.5, 1)), LEAF],
        [START, (kinds.COMBINE, 1, 0, (2, 0, 1)), LEAF],  # borrows the other disjunct's condition
        [START, (kinds.COMBINE, -1, 0, (2, 0, 1)), LEAF],
        [START, (kinds.COMBINE, 1, 0, (3, 0, -1)), START, LEAF],
        [START, (kinds.COMBINE, 1, 0, (0, 0, 5), (1, 1e308, 1e308), (3, 0, 1e308)), LEAF],
        [START, (kinds.FOCUS, 0, 0), LEAF, LEAF],
        [START, (kinds.SPLIT_ABOVE, 0, 0), START, LEAF],
        [START, (kinds.SPLIT_ABOVE, 0, 2), LEAF, LEAF],
        [START, (kinds.EXACT, 1, 0), LEAF],
        [START, (kinds.SLOPES, 0, 0, (4, 0, 0)), LEAF],
    ],
)
def test_forged_proofs_of_a_false_claim(steps):
    query = query_of(LINE, cube(1), [[[0]], [[1]]], -1)  # only X = -1 is unsafe, by the second disjunct
    assert not stands(LINE, query, proof_of(*steps))


def test_a_proof_written_from_the_documentation_stands():
    """Y <= -1/2 and -Y <= -1/2 are each possible, but their sum is not."""
    query = query_of(LINE, cube(1), [[[1], [-1]]], -0.5)
    assert not stands(LINE, query, proof_of(START, LEAF))
    assert stands(LINE, query, proof_of(START, (kinds.COMBINE, 0, 0, (2, 0, 1), (3, 0, 1)), LEAF))


def test_a_bound_is_used_only_as_far_as_it_is_proved():
    """Y is at least -1, and the certificate overstates that by a rounding or by far."""
    true, false = (query_of(LINE, cube(1), [[[1]]], bound) for bound in (-1.5, -0.9))
    for least in (-1 + 1e-15, 0):
        proof = proof_of((kinds.BOUNDS, 0, 0, (1, least, 1)), LEAF)
        assert stands(LINE, true, proof)
        assert not stands(LINE, false, proof)


def test_rounding_never_proves_a_margin_that_is_not_there():
    """In floats the two large terms swallow the -1, and Y seems to be 0."""
    network = Network.dense([[[1e17, 1.0, -1e17]]], [[0.0]])
    corner = tuple(map(Fraction, (1, -1, 1)))
    assert not stands(network, query_of(network, Box(corner, corner), [[[1]]], -0.5), proof_of(START, LEAF))


def test_a_margin_of_exactly_zero():
    network = Network.dense([[[1.0, 1.0]], [[1.0]]], [[0.0], [0.0]])
    strict, loose = (Query(2, 1, (Case(cube(2), replace(at_most([1], 0), strict=s)),)) for s in (True, False))
    proof = solve(network, strict, record=True, timeout=LIMIT).proof
    assert kinds.EXACT in proof.steps["kind"]
    assert stands(network, strict, proof)
    assert not stands(network, loose, proof)


@pytest.mark.parametrize("shape", ["few inputs", "lemmas"])
def test_threads_write_one_proof(shape):
    network, query, _, _ = proved(shape)
    assert stands(network, query, solve(network, query, threads=4, record=True, timeout=LIMIT).proof)


@pytest.mark.parametrize("shape", ["few inputs", "many inputs"])
def test_a_proof_that_outgrows_the_usual_room_is_found_again_with_more(shape, monkeypatch):
    network, query, _, proof = proved(shape)
    assert len(proof.entries) > 100
    monkeypatch.setattr(journal, "USUAL_ENTRIES", 100)
    assert stands(network, query, solve(network, query, threads=1, record=True, timeout=LIMIT).proof)


def test_a_proof_that_outgrows_a_certificate_is_dropped_and_the_verdict_stays(monkeypatch):
    network, query, _, _ = proved("few inputs")
    monkeypatch.setattr(journal, "USUAL_ENTRIES", 50)
    monkeypatch.setattr(journal, "MOST_ENTRIES", 100)
    found = solve(network, query, record=True, timeout=LIMIT)
    assert (found.verdict, found.proof) == ("unsat", None)


@pytest.mark.parametrize("shape", ["few inputs", "wide", "many inputs", "lemmas", "tanh"])
def test_a_reused_proof_is_repaired_and_never_hides_a_violation(shape):
    network, query, point, proof = proved(shape)
    first = network.layers[0]
    tuned = replace(network, layers=(replace(first, bias=first.bias + 0.001), *network.layers[1:]))
    again = solve(tuned, query, threads=1, record=True, reuse=proof, timeout=LIMIT)
    assert stands(tuned, query, again.proof)
    if shape == "lemmas":  # only the leaves are bounded
        assert again.branches < 0.7 * solve(tuned, query, threads=1, timeout=LIMIT).branches
    elif shape != "many inputs":
        old, new = (set(p.steps["point"].tolist()) for p in (proof, again.proof))
        assert len(old & new) > 0.8 * len(old) > 1

    false, rng = (
        query_of(network, query.cases[0].box, GROUPS, margin(network, point) + 0.01),
        np.random.default_rng(0),
    )
    for guide in (proof, proved("sin")[3], *(mutated(proof, rng) for _ in range(6))):
        assert solve(network, false, threads=1, reuse=guide, timeout=LIMIT).verdict == "sat"


def test_any_guide_leaves_a_true_verdict_true():
    network, query, _, proof = proved("few inputs")
    rng = np.random.default_rng(1)
    for guide in (proof_of(), proved("lemmas")[3], *(mutated(proof, rng) for _ in range(20))):
        assert stands(network, query, solve(network, query, record=True, reuse=guide, timeout=LIMIT).proof)


@pytest.mark.parametrize("seed", range(8))
def test_proofs_pay_for_every_radius(seed):
    """Wide radii show an error term that the verifier forgets, where rounding alone would hide it."""
    network = random_network(seed, (2, 8, 8, 1))
    linear = replace(network.layers[0].terms[0].map, radius=np.outer(np.linspace(0, 0.01, 8), [1, 0.1]))
    first = replace(network.layers[0], terms=(Term(0, linear),), bias_radius=np.full(8, 0.02))
    least = network(np.random.default_rng(0).uniform(-1, 1, (3000, 2))).min()
    network = replace(network, layers=(first, *network.layers[1:]))
    queries = [query_of(network, cube(2), [[[1]]], least - gap) for gap in (0.02, 0.05, 0.1, 0.2)]
    proofs = [solve(network, query, threads=1, record=True, max_branches=300).proof for query in queries]
    assert proofs[-1]
    assert all(stands(network, query, proof) for query, proof in zip(queries, proofs, strict=True) if proof)
