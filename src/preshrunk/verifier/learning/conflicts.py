"""Why some phases of ReLUs rule out an unsafe condition: a linear program, whose dual names few of them.

A literal is +k where neuron k has z > 0, and -k where it has z <= 0. Either is one more inequality on the
neuron's triangle. The program minimises how far those must be violated, and at a vertex its dual is an
irreducible conflict. It only suggests: the Lagrangian bound decides.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from preshrunk.model.arrays import Floats, Indices
from preshrunk.problem.lowering import RELU
from preshrunk.verifier.circuits.circuit import VARIABLE, Circuit, Span, Table
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.learning.kernels import refutes

_CONDITIONS_GIVE = 1e-3  # this share of the violation, so that the program is always feasible
_NOISE = 1e-9


class Conflict(NamedTuple):
    literals: list[int]
    betas: Floats
    """For each variable. With the chords as slopes, they refute the group where the literals hold."""


class Relaxed(NamedTuple):
    """A point of the relaxation that meets the literals and the conditions."""

    values: Floats
    preactivations: Floats


def weights_of(circuit: Circuit) -> tuple[Table, tuple[Indices, Indices]]:
    """Every weight that is not 0, with its row and its column."""
    entries, lanes = circuit.weights.nonzero()
    firsts = np.repeat(circuit.blocks["first"], circuit.blocks["stop"] - circuit.blocks["start"])
    return circuit.weights[entries, lanes], (
        firsts[entries] + lanes,
        circuit.columns[entries].astype(np.int64),
    )


class PhaseProgram:
    """Its columns are every value, every z, and the violation."""

    def __init__(self, circuit: Circuit, aims: Span) -> None:
        import highspy
        from scipy import sparse

        self._circuit, self._aims, variables, size = circuit, aims, circuit.variables, len(circuit.variables)
        lower, upper, is_relu = (
            variables["lower"].copy(),
            variables["upper"].copy(),
            variables["kind"] == RELU,
        )
        self.unstable = np.flatnonzero(is_relu & (lower < 0) & (upper > 0))
        self._weights = sparse.csr_array(weights_of(circuit), shape=(size, size))
        every, chords = sparse.eye_array(size, format="csr"), _chords(circuit)
        lower[lower > upper] = -np.inf  # the conditions of groups that are refuted
        linear = np.setdiff1d(np.arange(size), self.unstable)
        some, sloped, one = (
            every[self.unstable],
            sparse.diags_array(chords).tocsr(),
            np.ones((len(self.unstable), 1)),
        )
        neurons, conditions = slice(circuit.inputs, size), slice(*aims)
        blocks = [
            ([self._weights[neurons], -every[neurons], None], -variables["bias"][neurons], True),
            ([every[linear], -sloped[linear], None], 0.0, True),
            ([None, every[conditions], np.full((aims[1] - aims[0], 1), -_CONDITIONS_GIVE)], 0.0, False),
            ([-some, some, None], 0.0, False),
            ([some, -sloped[self.unstable], None], -(chords * lower)[self.unstable], False),
            ([some, -some, -one], np.inf, False),
            ([some, None, -one], np.inf, False),
        ]
        matrix = sparse.block_array([row for row, _, _ in blocks], format="csr")
        counts = [next(part for part in row if part is not None).shape[0] for row, _, _ in blocks]
        most = np.concatenate(
            [np.broadcast_to(end, n) for (_, end, _), n in zip(blocks, counts, strict=True)]
        )
        least = np.where(np.repeat([is_equation for *_, is_equation in blocks], counts), most, -np.inf)
        self._highs = highs = highspy.Highs()
        highs.setOptionValue("output_flag", False)
        floors = np.concatenate([np.where(is_relu, 0, -np.inf), lower, [0]])
        highs.addVars(2 * size + 1, floors, np.concatenate([np.full(size, np.inf), upper, [np.inf]]))
        highs.changeColCost(2 * size, 1)
        highs.addRows(len(most), least, most, matrix.nnz, matrix.indptr, matrix.indices, matrix.data)
        literals = [*self.unstable.tolist(), *(-self.unstable).tolist()]
        self._row_of = {literal: len(most) - len(literals) + k for k, literal in enumerate(literals)}
        self._assumed: set[int] = set()

    def test(self, literals: Sequence[int], work: Workspace) -> Conflict | Relaxed | None:
        """None where the program fails, or its conflict is too slight to be proved."""
        before, self._assumed = self._assumed, set(literals)
        for literal in before ^ self._assumed:
            self._highs.changeRowBounds(self._row_of[literal], -np.inf, np.inf if literal in before else 0)
        self._highs.run()
        solution, circuit = self._highs.getSolution(), self._circuit
        if not (solution.value_valid and solution.dual_valid):
            return None
        size, columns, duals = (
            len(circuit.variables),
            np.array(solution.col_value),
            np.array(solution.row_dual),
        )
        if columns[-1] < _NOISE:
            return Relaxed(columns[:size], columns[size:-1])
        blamed = [literal for literal in literals if abs(duals[self._row_of[literal]]) > _NOISE]
        variables = circuit.variables.view(np.uint8).copy().view(VARIABLE)
        variables["lower"][[literal for literal in blamed if literal > 0]] = 0
        variables["upper"][[-literal for literal in blamed if literal < 0]] = 0
        assumed, multipliers = circuit._replace(variables=variables), np.zeros(size)
        multipliers[circuit.inputs :] = -duals[: size - circuit.inputs]
        work.slopes[:size] = _chords(assumed)
        betas = multipliers - work.slopes[:size] * (multipliers @ self._weights)
        betas[: circuit.inputs] = betas[self._aims[1] :] = betas[np.abs(betas) < _NOISE] = 0
        work.betas[:size] = betas
        return Conflict(blamed, betas) if refutes(assumed, self._aims, work) else None


def _chords(circuit: Circuit) -> Floats:
    lower, upper = circuit.variables["lower"], circuit.variables["upper"]
    across = np.where(upper <= 0, 0, np.where(lower >= 0, 1, upper / (upper - lower)))
    return np.where(circuit.variables["kind"] == RELU, across, 1.0)
