"""A test program with known answers, to run where the network will."""

from dataclasses import replace

import numpy as np

from preshrunk.formats.c.spelling import c_type, comment, initialiser
from preshrunk.formats.networks import NetworkFile
from preshrunk.model.arithmetic import (
    FLOAT32_ROUNDOFF,
    LIBRARY_ERROR,
    SOFTMAX_ABSOLUTE_ERROR,
    SOFTMAX_RELATIVE_ERROR,
)
from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network

_MOST_CASES, _FEWEST_CASES, _VALUES_IN_ALL = 32, 6, 1024
_SHAKES, _SAFETY = 32, 4
_LARGEST = 2.0**100


def known_answers_text(file: NetworkFile, name: str, header: str, lower: Floats, upper: Floats) -> str:
    """For inputs at the corners of this box, within it and beyond it."""
    inputs, upper_name = _inputs(lower, upper), name.upper()
    outputs = file.run(inputs) if file.integers else file.network(inputs)
    tolerances = 0 * outputs if file.integers else _tolerances(file.in_float32.network, inputs)
    usable = (np.abs(outputs) + tolerances < _LARGEST).all(axis=1)
    if not usable.any():
        raise InputError("the network overflows float32 on every input that was tried.")
    inputs, outputs, tolerances = (np.asarray(rows[usable], "f4") for rows in (inputs, outputs, tolerances))
    core = ""
    if network := file.integers:
        integers = network.conversion.apply(inputs)
        tables = _tables(
            integers=integers.astype(np.uint16), known_scores=network.scores(integers).astype(np.int32)
        )
        core = f"""{tables}
    for (int32_t n = 0; n < {len(inputs)}; n++) {{
        int32_t scores[{upper_name}_OUTPUTS];
        {name}_run_integers(&integers[n * {upper_name}_INTEGER_INPUTS], scores);
        for (int32_t o = 0; o < {upper_name}_OUTPUTS; o++) {{
            wrong += scores[o] != known_scores[n * {upper_name}_OUTPUTS + o];
        }}
    }}
"""
    introduction = comment(
        f"Known answers for {header}, written by preshrunk. Compile this beside the network with the flags "
        "that you ship, and run it on the target. It exits with 0 if every answer matches"
        + (" exactly." if file.integers else ", to within the rounding of float32."),
        f"To call {name}_self_test from a program of your own, define {upper_name}_NO_MAIN.",
    )
    return f"""{introduction}

#include "{header}"

/* The number of wrong outputs. */
int {name}_self_test(void);

int {name}_self_test(void)
{{
    int wrong = 0;
{core}#ifndef {upper_name}_INTEGERS_ONLY
{_tables(inputs=inputs, known_outputs=outputs, tolerances=tolerances)}
    const union {{ uint32_t bits; float value; }} not_a_number = {{0x7FC00000u}};
    static float with_nan[{upper_name}_INPUTS], outputs[{upper_name}_OUTPUTS];
    for (int32_t n = 0; n < {len(inputs)}; n++) {{
        {name}_run(&inputs[n * {upper_name}_INPUTS], outputs);
        for (int32_t o = 0; o < {upper_name}_OUTPUTS; o++) {{
            const float error = outputs[o] - known_outputs[n * {upper_name}_OUTPUTS + o];
            wrong += !((error < 0.0f ? -error : error) <= tolerances[n * {upper_name}_OUTPUTS + o]);
        }}
    }}
    with_nan[{upper_name}_INPUTS - 1] = not_a_number.value;
    {name}_run(with_nan, outputs);
    for (int32_t o = 0; o < {upper_name}_OUTPUTS; o++) {{
        wrong += outputs[o] <= 0.0f || outputs[o] > 0.0f;
    }}
#endif
    return wrong;
}}

#ifndef {upper_name}_NO_MAIN
#if __STDC_HOSTED__
#include <stdio.h>
#endif

int main(void)
{{
    const int wrong = {name}_self_test();
#if __STDC_HOSTED__
    printf("{name}: %s (%d wrong outputs on {len(inputs)} inputs)\\n", wrong ? "FAILED" : "passed", wrong);
#endif
    return wrong != 0;
}}
#endif
"""


def _tables(**tables: Floats) -> str:
    return "\n".join(
        f"    static const {c_type(table.dtype)} {name}[{table.size}] = {initialiser(table, '    ')};"
        for name, table in tables.items()
    )


def _inputs(lower: Floats, upper: Floats) -> Floats:
    count = int(np.clip(_VALUES_IN_ALL // len(lower), _FEWEST_CASES, _MOST_CASES))
    shares = np.random.default_rng(0).random((count, len(lower)))
    shares[0], shares[1] = 0, 1
    shares[2::6], shares[3::6] = shares[2::6].round(), 3 * shares[3::6] - 1
    return (
        (lower * (1 - shares) + upper * shares)
        .clip(-_LARGEST, _LARGEST)
        .astype(np.float32)
        .astype(np.float64)
    )


def _tolerances(network: Network, inputs: Floats) -> Floats:
    """A few times what the outputs move by when every sum errs by its whole radius, with random signs.

    That is far more than a compiler causes. A strict bound grows with depth until any answer would pass.
    """
    random = np.random.default_rng(1)
    with np.errstate(all="ignore"):
        calm = network.values(inputs)
        radii = [
            sum(
                (
                    replace(term.map, weight=term.map.radius).apply(np.abs(calm[term.source]))
                    for term in layer.terms
                    if term.map.radius is not None
                ),
                np.zeros(len(layer.bias)) if layer.bias_radius is None else layer.bias_radius,
            )
            for layer in network.layers
        ]
        outputs = network.after_softmax(calm[-1])
        moved = np.zeros_like(outputs)
        for _ in range(_SHAKES):
            values = [inputs]
            for layer, radius in zip(network.layers, radii, strict=True):
                errors = radius * random.choice([-1, 1], (len(inputs), len(layer.bias)))
                values.append(layer.activation.apply(layer.affine(values) + errors))
            moved = np.maximum(moved, np.abs(network.after_softmax(values[-1]) - outputs))
    relative = SOFTMAX_RELATIVE_ERROR if network.softmax else 2 * FLOAT32_ROUNDOFF
    absolute = _SAFETY * LIBRARY_ERROR if network.log_softmax else SOFTMAX_ABSOLUTE_ERROR
    return _SAFETY * moved + relative * np.abs(outputs) + absolute
