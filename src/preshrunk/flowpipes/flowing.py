"""A differential equation through one period, in steps that are halved where they must be."""

from preshrunk.flowpipes.evaluation import Tape
from preshrunk.flowpipes.forms import (
    ORDER,
    Registers,
    assign,
    load,
    magnitude,
)
from preshrunk.flowpipes.integration import (
    AT_REST,
    DIRECTION,
    END_REMAINDER,
    MOVING,
    UNDEFINED,
    VectorField,
    take_step,
)
from preshrunk.flowpipes.jit import uncounted
from preshrunk.flowpipes.pipes import (
    BLAME_FOR_DOUBT,
    FINEST,
    FLOWING,
    FRESH,
    GOING,
    MAY_BE_UNSAFE,
    STEP,
    SUBJECT,
    TOTAL,
    UNBOUNDED,
    UNSAFE,
    USED,
    Errand,
    LoopWiring,
    Pipe,
    charge,
    disturb,
    load_states,
    look,
    make_room,
    part_in,
)
from preshrunk.model.arrays import Floats, Indices

_HALVINGS_TO_ENCLOSE, _HALVINGS_TO_DECIDE = 4, 5
_DOUBTS_IN_A_PERIOD = 48  # of a run that is to be shown unsafe
_HALVINGS_TO_CONFIRM = 12


@uncounted
def _side_kept(edge: Indices, field: VectorField) -> int:
    """The comparison's value, if the last step too moved the state away from the number. Otherwise -1."""
    return edge[3] if field.findings[edge[1], DIRECTION] == edge[2] else -1


@uncounted
def flow(
    r: Registers,
    tape: Tape,
    loop: LoopWiring,
    field: VectorField,
    pipe: Pipe,
    errand: Errand,
    work: Floats,
    blame: Floats,
) -> tuple[int, float]:
    """Through one period. It also gives the share of the states' widths that the control's errors added."""
    step, tick, level, streak = pipe.counters[STEP], 0, errand.level, 0
    disturbances, counts = errand.disturbances.shape[1], pipe.counters[STEP] >= errand.first
    effect, at_rest, doubts = 0.0, 0.0, 0
    while tick < 1 << FINEST:
        used, length, outcome = pipe.counters[USED], loop.period / (1 << level), GOING
        load_states(r, loop, pipe)
        for held in range(len(loop.sampled) - len(loop.stepped)):
            load(
                r, loop.first_held + held, pipe.rows[loop.states + held], pipe.remainders[loop.states + held]
            )
        disturb(r, loop, errand, step, tick, used)
        if not take_step(r, tape, field, pipe.rows, pipe.remainders, used, length, blame[FLOWING:]):
            outcome = UNBOUNDED
        elif counts:
            for edge in pipe.edges:
                tape.assumed[edge[0]] = _side_kept(edge, field)
            outcome = look(r, tape, loop, blame)
        most = errand.level + (_HALVINGS_TO_ENCLOSE if outcome == UNBOUNDED else _HALVINGS_TO_DECIDE)
        if errand.slices and outcome == MAY_BE_UNSAFE:  # a run may graze the unsafe set, and be in it later
            most, doubts = FINEST, doubts + 1
            if doubts > _DOUBTS_IN_A_PERIOD or level >= errand.level + _HALVINGS_TO_CONFIRM:
                outcome = GOING
        if outcome != GOING:
            if outcome == UNSAFE or level >= min(most, FINEST):
                pipe.counters[SUBJECT] = 2 * tick + (1 << FINEST - level)
                is_defined = outcome == UNBOUNDED and not field.findings[0, UNDEFINED]
                blame[TOTAL, -1] += BLAME_FOR_DOUBT * is_defined
                charge(blame, FLOWING, at_rest + (outcome == UNBOUNDED and not is_defined))
                return outcome, effect
            level, streak = level + 1, 0
            continue
        for edge in pipe.edges:
            edge[3] = tape.assumed[edge[0]] = _side_kept(edge, field)
        for index, row in enumerate(field.states):
            assign(pipe.rows[row], field.paths[index, ORDER + 2])
            found = field.findings[index]
            pipe.remainders[row] = found[END_REMAINDER]
            width = magnitude(pipe.rows[row, 1:]) + found[END_REMAINDER]
            at_rest += found[AT_REST] / width
            blame[TOTAL, -1] += max(found[MOVING] - found[AT_REST], 0.0) / width
        effect = (
            effect if tick else part_in(pipe.rows[: loop.states], pipe.counters[FRESH], used) * (1 << level)
        )
        pipe.counters[USED] += disturbances
        make_room(loop, pipe, len(pipe.rows), disturbances, work)
        tick, streak = tick + (1 << FINEST - level), streak + 1
        if level > errand.level and streak > 1 and tick % (2 << FINEST - level) == 0:
            level, streak = level - 1, 0
    charge(blame, FLOWING, at_rest)
    return GOING, effect
