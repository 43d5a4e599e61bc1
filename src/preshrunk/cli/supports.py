"""`preshrunk supports`."""

import click

from preshrunk.api.supports import CAPABILITIES, supports

# The standard spells this one in two ways.
_ALIASES = {"multiple-input-output-theories": ["--multiple-inputs-output-theories"]}


@click.command(
    "supports",
    params=[
        click.Option([f"--{name}", *_ALIASES.get(name, [])], is_flag=True, help=capability.meaning)
        for name, capability in CAPABILITIES.items()
    ],
    no_args_is_help=True,
)
def command(**flags: bool) -> None:
    """Answer one of the VNN-LIB standard's questions about this verifier, one item a line.

    \b
    Example:
      preshrunk supports --onnx-operators
    """
    asked = [name.replace("_", "-") for name, given in flags.items() if given]
    if len(asked) != 1:
        raise click.UsageError("Ask about one capability at a time.")
    click.echo("\n".join(supports(asked[0])))
