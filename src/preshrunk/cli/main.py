"""The `preshrunk` program: its table of commands, and how the process starts and ends."""

import atexit
import gc
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

import click

from preshrunk import __version__
from preshrunk.cli.terminal import notice
from preshrunk.model.errors import InputError

# Each is the click command named `command` in cli/<name>.py, which is imported only when it is asked for.
COMMANDS = {
    "shrink": "Make a small network that follows the original, and prove it safe.",
    "demo": "Run shrink on a built-in example.",
    "verify": "Prove that a network meets a property, or find a counterexample.",
    "check": "Check a certificate against a network and a property, without the verifier.",
    "batch": "Verify every instance of a VNN-COMP list.",
    "abstract": "Remove hidden neurons from a network, with no training.",
    "distill": "Train a small network to follow the original, with no properties.",
    "study": "Shrink and verify over a grid of settings, here or on a cluster.",
    "reach": "Prove that a controller keeps a plant safe, or find a run that is not.",
    "compare": "Find and prove how far two networks can differ.",
    "bounds": "Prove the range of each output over a domain.",
    "radius": "Find how far inputs can move before the decision changes.",
    "estimate": "Measure the share of a region that violates a property, by sampling.",
    "inspect": "Say what networks and properties hold, and whether they fit each other.",
    "supports": "Answer the VNN-LIB standard's questions about this verifier.",
}

_BAD_INPUT = 2
_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"preshrunk.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        _limit_threads(args)
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (BrokenPipeError, click.exceptions.NoArgsIsHelpError):
            raise  # click leaves quietly, or shows the help
        except click.UsageError as error:
            notice(f"error: {error.format_message()} See `{(error.ctx or ctx).command_path} --help`.")
        except (InputError, OSError) as error:
            notice(f"error: {error}")
        except MemoryError:
            notice("error: there is not enough memory for this job.")
        raise click.exceptions.Exit(_BAD_INPUT)


def _limit_threads(args: list[str]) -> None:
    """JAX and BLAS size their thread pools once, from the environment, so this comes before any import."""
    lenient = {"ignore_unknown_options": True, "allow_extra_args": True, "help_option_names": []}
    reader = click.Command(None, lenient, params=[click.Option(["--threads"], type=click.IntRange(min=1))])
    early = reader.make_context(None, list(args), resilient_parsing=True)
    # A study gives each core cells of its own.
    if threads := 1 if args[0] == "study" else early.params["threads"]:
        os.environ.update(dict.fromkeys(("PJRT_NPROC", "OPENBLAS_NUM_THREADS"), str(threads)))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="%(version)s")
@click.version_option(__version__, "--name", message="preshrunk", help="Show the name and exit.")
def main() -> None:
    """Shrink a neural network, and prove that the small one meets its safety properties.

    \b
    Example:
      preshrunk demo
    """


def run() -> None:
    """The entry point. What it sets holds for the whole process, which a library must leave alone."""
    # Python's own handler waits for compiled code to return. Dying at once loses nothing: writes are atomic.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Imports make many objects and little garbage, which the default threshold would search again and again.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    status = 1
    # Registered first, it runs last: other handlers get their turn, and only the slow teardown is skipped.
    atexit.register(lambda: _leave(status))
    try:
        main(prog_name="preshrunk")
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        raise


def _leave(status: int) -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):  # every print is flushed, so a failure has been reported already
            stream.flush()
    os._exit(status)
