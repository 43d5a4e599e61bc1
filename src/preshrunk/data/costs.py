"""How much labelling and training a network's size allows for. It is counted in work, so that runs repeat."""

from preshrunk.data.original import Original, work_of
from preshrunk.model.linear import Convolution
from preshrunk.model.network import Network

BATCH, SMALL_BATCH = 512, 128
DEFAULT_STEPS = 65_000

# Of a black box's calls. Choosing and measuring take most of the rest.
_SHARE_FOR_TRAINING, _SHARE_FOR_A_PROBE = 0.7, 0.015

_STEPS_FOR_A_CALL, _FEWEST_STEPS = 0.25, 30_000
_ROWS_PER_STEP = 100
_FEWEST_ROWS = 2**13
_MOST_NUMBERS = 4 * 10**7
_MOST_LABELLING_WORK, _MOST_PROBING_WORK = 10**11, 4 * 10**9
_MOST_TRAINING_WORK = 3 * 10**11  # in the forward passes of one student
_COST_OF_CONVOLVING = 2  # for each multiplication, against a dense layer's
_LEAST_SHARE_OF_THE_STEPS = 0.02


def affordable_rows(teacher: Original, steps: int = DEFAULT_STEPS) -> int:
    """How many inputs to label for that many steps, as far as memory and the teacher's cost allow."""
    most = _MOST_NUMBERS // (teacher.signature.input_size + teacher.signature.output_size)
    if teacher.graph:
        most = min(most, _MOST_LABELLING_WORK // teacher.work)
    return teacher.affordable(_SHARE_FOR_TRAINING, max(_FEWEST_ROWS, min(most, _ROWS_PER_STEP * steps)))


def usual_steps(teacher: Original) -> int:
    """How long to train by default. Few answers are learnt sooner."""
    return max(teacher.affordable(_STEPS_FOR_A_CALL, DEFAULT_STEPS), _FEWEST_STEPS)


def affordable_probes(original: Original, most: int) -> int:
    """How many inputs to evaluate where a rough picture will do, in a fraction of a second."""
    if original.graph:
        most = min(most, max(_MOST_PROBING_WORK // original.work, most // 16))
    return original.affordable(_SHARE_FOR_A_PROBE, most)


def affordable_steps(student: Network, steps: int = DEFAULT_STEPS) -> int:
    """How many of the steps a student this large gets."""
    convolves = any(isinstance(term.map, Convolution) for layer in student.layers for term in layer.terms)
    work = BATCH * work_of(student) * (_COST_OF_CONVOLVING if convolves else 1)
    return min(steps, max(int(_LEAST_SHARE_OF_THE_STEPS * steps), _MOST_TRAINING_WORK // work, 1))
