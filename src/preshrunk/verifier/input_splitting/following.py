"""Take an earlier proof's steps in a dive, in place of solving linear programs."""

from preshrunk.model.certificate import COMBINE, FOCUS, LEAF, SPLIT_BELOW
from preshrunk.verifier.bounds import relaxations
from preshrunk.verifier.bounds.lagrangian import OWN_LINES, clip_inputs, lagrangian_bound
from preshrunk.verifier.circuits.circuit import Circuit, first_condition, open_group, refute_group
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.jit import inlined, kernel
from preshrunk.verifier.recording.guide import Guide, index_names, place_of
from preshrunk.verifier.recording.journal import NOWHERE
from preshrunk.verifier.recording.steps import note_multipliers

CLOSED = -2


@kernel
def _try_multipliers(circuit: Circuit, guide: Guide, hint: int, work: Workspace) -> bool:
    """Refute their group, or clip the inputs. True if no group is left."""
    group, open_groups, other = (0, 0), 0, open_group(circuit, first_condition(circuit))
    while other[0] < other[1]:
        group = other if circuit.variables[other[0]].group == guide.steps[hint].subject else group
        open_groups, other = open_groups + 1, open_group(circuit, other[1])
    if group[0] == group[1]:
        return False
    for index in range(circuit.inputs, len(circuit.variables)):
        variable = circuit.variables[index]
        work.slopes[index] = relaxations.chord(variable.kind, variable.lower, variable.upper)
        work.betas[index] = 0.0
    for place in range(guide.starts[hint], guide.starts[hint] + guide.steps[hint].count):
        entry = guide.entries[place]
        index = place_of(circuit, entry.variable, work)
        if index != NOWHERE:
            work.betas[index] = entry.second
            if entry.first != 0:
                work.slopes[index] = OWN_LINES
    bound = lagrangian_bound(circuit, group, work)[0]
    if bound > 0 or (open_groups == 1 and clip_inputs(circuit, bound, work)):
        note_multipliers(circuit, group, work)
    if bound > 0:
        refute_group(circuit, group[0], group[1])
    return bound > 0 and open_groups == 1


@inlined
def leads_to_split(guide: Guide, hint: int) -> bool:
    while LEAF < guide.steps[hint].kind < FOCUS:
        hint += 1
    return guide.steps[hint].kind == SPLIT_BELOW


@kernel
def follow(circuit: Circuit, guide: Guide, hint: int, work: Workspace) -> int:
    """Takes an earlier proof's steps. Gives CLOSED, the hint of a split that it can take, or NOWHERE."""
    if hint == NOWHERE:
        return NOWHERE
    index_names(circuit, work)
    while guide.steps[hint].kind != LEAF:
        step = guide.steps[hint]
        if step.kind == COMBINE and _try_multipliers(circuit, guide, hint, work):
            return CLOSED
        if step.kind < FOCUS:
            hint += 1
            continue
        index = place_of(circuit, step.subject, work)
        if step.kind != SPLIT_BELOW or not 0 <= index < first_condition(circuit):
            break
        variable = circuit.variables[index]
        if variable.lower < step.point < variable.upper and not variable.settled:
            return hint
        hint = hint + 1 if variable.upper <= step.point else guide.seconds[hint]
    return NOWHERE
