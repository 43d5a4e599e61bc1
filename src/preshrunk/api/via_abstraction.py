"""Proving the original through a smaller network that encloses it."""

import math

import numpy as np

from preshrunk.abstraction import Abstraction, Abstractor, Gradient, LinearCombination
from preshrunk.abstraction.enclosure import Removal, enclose
from preshrunk.abstraction.refinement import restore
from preshrunk.analysis.allowance import Allowance
from preshrunk.analysis.binding import Problem
from preshrunk.analysis.extremes import extremes
from preshrunk.analysis.regions import spread_over
from preshrunk.model.arrays import Floats
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress
from preshrunk.model.verification import Verdict, Verification
from preshrunk.training.sampling import uniform

_FIRST_SHARE, _GROWTH = 0.1, 1.6
_SHARE_OF_TIME = 0.5
_SAMPLES = 2048
_BRANCHES_FOR_ERRORS, _BRANCHES_FOR_A_ROUND = 1000, 20_000


def settle_via_abstraction(
    problem: Problem, timeout: float | None, threads: int | None, seed: int, progress: Progress
) -> tuple[Verification | None, str]:
    """The verdict, if an abstraction gives one within half of the time, and a note on what happened.

    Each round that ends without one restores the neurons that matter most where it came closest to failing.
    """
    allowance = Allowance(timeout and _SHARE_OF_TIME * timeout, None, threads, seed)
    network, random = problem.network, np.random.default_rng(seed)
    boxes = list(dict.fromkeys(case.box for case in problem.query.cases))
    samples = np.vstack([uniform(boxes)(random, _SAMPLES), spread_over(network, boxes, random)])
    abstractor = Abstractor(network, samples, method=LinearCombination(), seed=seed)
    if not any(block.is_neurons for block in abstractor.subject.blocks):
        return None, "The network has no dense layer to abstract, so the original was verified."

    def prove(errors: Network) -> tuple[Floats, Floats]:
        left, most = allowance.timeout, _BRANCHES_FOR_ERRORS
        return extremes(
            errors, boxes, timeout=left, max_branches=most, tolerance=0, threads=threads, seed=seed
        ).proved

    everything, rounds = network.hidden_neurons, 0
    abstraction = abstractor.within(max(round(_FIRST_SHARE * everything), abstractor.subject.fewest_neurons))
    while not allowance.is_spent and abstraction.network.hidden_neurons < everything:
        progress(f"abstracting to {abstraction.network.hidden_neurons:,} neurons", None)
        small, rounds = enclose(network, _removals(abstraction), prove), rounds + 1
        if small is None:
            break
        found = allowance.solve(small, problem.query, _BRANCHES_FOR_A_ROUND, problem.replay)
        if found.verdict in (Verdict.UNSAT, Verdict.SAT):
            size = f"{small.hidden_neurons:,} of its {everything:,} hidden neurons"
            return found, f"The original was settled through an abstraction with {size}, in round {rounds}."
        suspects = np.array([found.closest.inputs]) if found.closest else samples
        if found.closest and problem.replay(suspects[0]):
            break  # not spurious, so no abstraction can prove the property
        more = math.ceil((_GROWTH - 1) * sum(map(len, abstraction.kept)))
        abstraction = restore(abstraction, suspects, more, Gradient())
    return None, f"No abstraction settled it ({rounds} tried), so the original was verified."


def _removals(abstraction: Abstraction) -> dict[int, Removal]:
    """Channels of convolutions all stay."""
    return {
        block.layers[0]: Removal(replacement.kept, replacement.coefficients)
        for block, replacement in zip(
            abstraction.abstractor.subject.blocks, abstraction.replacements, strict=True
        )
        if block.is_neurons
    }
