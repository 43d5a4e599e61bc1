"""The result as rows of text, which the terminal and the page share."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from preshrunk.analysis.changes import Change
from preshrunk.data.fidelity import Fidelity
from preshrunk.formats.run_folder import SOURCE
from preshrunk.model.footprint import Footprint
from preshrunk.model.signals import Signal, Signals, readings
from preshrunk.model.size import ModelSize
from preshrunk.report.bounds_in_words import at_most

if TYPE_CHECKING:  # they load JAX, which `abstract` does without
    from preshrunk.shrinking.result import Shrunk
    from preshrunk.shrinking.robustness import RobustComparison

Cells = tuple[str, ...]

_NUMBERS_SHOWN = 16
_OUTPUTS_SHOWN = 8


def sizes(result: "Shrunk") -> list[Cells]:
    """What both networks cost, under a header."""

    def row(role: str, size: ModelSize) -> Cells:
        counts = (size.hidden_neurons, size.parameters, size.multiply_adds)
        neurons, *others = ("unknown" if count is None else f"{count:,}" for count in counts)
        return (role, neurons, ", ".join(map(str, size.hidden_widths or ())), *others)

    header = ("Network", "Hidden neurons", "In each layer", "Parameters", "Multiply-adds")
    return [header, row("Original", result.original_size), row(result.role.capitalize(), result.size)]


def footprint(cost: Footprint) -> list[Cells]:
    """What the C costs, under a header."""
    header = ("Source", "Arithmetic", "Flash for constants", "RAM for buffers", "Multiply-adds")
    sizes = f"{cost.flash_bytes:,} bytes", f"{cost.ram_bytes:,} bytes", f"{cost.multiply_adds:,}"
    return [header, (SOURCE, cost.arithmetic, *sizes)]


def verdicts(result: "Shrunk") -> list[Cells]:
    """Each property's verdicts before and after, under a header."""
    return [
        ("Property", "Original", result.role.capitalize(), "Largest change seen in its region"),
        *(
            (p.name, p.before, p.after, change(p.largest_change, result.property_signals))
            for p in result.properties
        ),
    ]


def change(seen: Change | None, signals: Signals | None = None) -> str:
    if not seen:
        return ""
    output = _output(signals, seen.output)
    after = f"{seen.after:.7g} {output.unit}".rstrip()
    return f"{seen.size:.3g} ({output.name} from {seen.before:.7g} to {after})"


def _output(signals: Signals | None, index: int) -> Signal:
    return signals.outputs[index] if signals else Signal(f"Y_{index}")


def named(signals: Signals | None, values: Sequence[float], kind: str) -> str:
    """Some inputs or outputs, by their names if they have any."""
    return readings(getattr(signals, kind), values) if signals else numbers(values)


def robustness(compared: "RobustComparison") -> list[Cells]:
    """Both networks' shares of robust inputs, under a header."""
    rows = (
        ("Accuracy", "accuracy", ".0%"),
        ("Proved robust", "proved", ".0%"),
        ("Broken or misclassified", "broken", ".0%"),
        ("Unsettled", "unsettled", ".0%"),
        ("Seconds to verify", "seconds", ".1f"),
    )
    before, after = vars(compared.original) if compared.original else None, vars(compared.small)
    return [
        (f"{compared.samples} held-out inputs, epsilon {compared.epsilon:g}", "Original", "Small network"),
        *(
            (label, format(before[key], style) if before else "no graph", format(after[key], style))
            for label, key, style in rows
            if after[key] is not None
        ),
    ]


def measurements(by_inputs: Mapping[str, Fidelity], signals: Signals | None = None) -> Iterator[list[Cells]]:
    """A table for each, with a header."""
    for on, fidelity in by_inputs.items():
        heading = f"Measured on {fidelity.samples:,} {on}", "Value (95% interval)"
        yield [heading, *figures(fidelity, signals), *recalls(fidelity)]


def figures(fidelity: Fidelity, signals: Signals | None = None) -> list[Cells]:
    units = {signal.unit for signal in signals.outputs} if signals else set()
    unit = f", in {min(units)}" if len(units) == 1 and min(units) else ""
    rows = (
        ("Agreement", fidelity.agreement, ".2%"),
        ("Accuracy on the labels", fidelity.accuracy, ".2%"),
        ("Accuracy of the original", fidelity.original_accuracy, ".2%"),
        (f"RMS output error{unit}", fidelity.rms_error, ".3g"),
        ("RMS error / outputs' standard deviation", fidelity.relative_error, ".3g"),
        *(
            (f"The same for {_output(signals, output).name} alone", error, ".3g")
            for output, error in _worst_outputs(fidelity)
        ),
        (f"Largest output error seen{unit}", fidelity.largest_error, ".3g"),
    )
    cells = [(label, format(value, style)) for label, value, style in rows if value is not None]
    beyond = fidelity.exceedance
    cells.append(
        (f"Inputs with an output error over {beyond.size:.3g}", f"at most {at_most(100 * beyond.share, 2)}%")
    )
    if regret := fidelity.regret:
        lost = f"{regret.mean:.3g}, and up to {regret.largest:.3g}; its usual lead is {regret.usual_lead:.3g}"
        cells.append(("Cost of a disagreement, by the original's scores", lost))
    return [tuple(row) for row in cells]


def _worst_outputs(fidelity: Fidelity) -> list[tuple[int, float]]:
    """Values may differ in their units, and then the overall error hides that of the small ones."""
    if fidelity.agreement or len(fidelity.relative_errors) < 2:
        return []
    errors = [(output, error) for output, error in enumerate(fidelity.relative_errors) if error is not None]
    return sorted(errors, key=lambda pair: -pair[1])[:_OUTPUTS_SHOWN]


def recalls(fidelity: Fidelity) -> list[Cells]:
    """The recall of each decision that the original took."""
    return [
        (f"Recall of decision {kept.name} (taken on {kept.share:.2%})", f"{kept.recall:.1%}")
        for kept in fidelity.recalls
        if kept.recall
    ]


def trials(result: "Shrunk") -> list[Cells]:
    """Size against closeness, with a header."""
    measure = "Agreement" if result.trials[0].fidelity.agreement else "RMS error"
    header: Cells = ("Neurons", "Widths", measure, "Proved", "Start", "Refinements", "")
    return [header] + [
        (
            str(sum(trial.widths)),
            ",".join(map(str, trial.widths)),
            closeness(trial.fidelity),
            f"{trial.proved} of {len(result.properties)}" if result.properties else "-",
            trial.start,
            str(trial.rounds),
            "chosen" if trial.chosen else "",
        )
        for trial in result.trials
    ]


def closeness(fidelity: Fidelity) -> str:
    return f"{fidelity.agreement.value:.2%}" if fidelity.agreement else f"{fidelity.rms_error.value:.3g}"


def numbers(values: Sequence[float]) -> str:
    rest = f", … (result.json has all {len(values)})" if len(values) > _NUMBERS_SHOWN else ""
    return f"[{', '.join(f'{value:.9g}' for value in values[:_NUMBERS_SHOWN])}{rest}]"
