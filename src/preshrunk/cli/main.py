"""The `preshrunk` program: its table of commands, and how the process starts and ends."""

import atexit
import gc
import io
import os
import signal
import sys
from contextlib import suppress
from difflib import get_close_matches
from importlib import import_module
from typing import Any

import click

from preshrunk import __version__
from preshrunk.cli.terminal import notice
from preshrunk.model.errors import NO_MEMORY, InputError, is_lack_of_memory
from preshrunk.model.threads import thread_limits

# Each is the click command named `command` in cli/<name>.py, which is imported only when it is asked for.
_GROUPS = {
    "Get a small network that is proved safe": {
        "shrink": "Make a small network like the original, and prove it safe.",
        "repair": "Change a network's weights a little, and prove it safe.",
        "template": "Write a requirements file to start from.",
        "demo": "Run shrink on a built-in example.",
    },
    "Prove things of a network that you have": {
        "verify": "Prove a property of a network, or find a counterexample.",
        "reach": "Verify a controller in a closed loop with its plant.",
        "check": "Check a certificate, without the verifier.",
        "batch": "Verify every instance of a VNN-COMP list.",
    },
    "Measure it": {
        "inspect": "Say what files hold, and whether they fit each other.",
        "bounds": "Prove the range of each output over a domain.",
        "radius": "Find how far inputs can move before the decision changes.",
        "compare": "Find and prove how far two networks can differ.",
        "estimate": "Measure the share of a region that violates a property.",
    },
    "Convert files": {
        "export": "Write a network as C, with known answers.",
        "translate": "Write each requirement as VNN-LIB, for other verifiers.",
    },
    "Do research": {
        "distill": "Train a small network like the original, with no properties.",
        "abstract": "Remove hidden neurons from a network, with no training.",
        "study": "Shrink and verify over a grid of settings.",
        "supports": "Answer the VNN-LIB standard's questions about this verifier.",
    },
}
COMMANDS = [name for group in _GROUPS.values() for name in group]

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
        if args[0] not in COMMANDS and (near := get_close_matches(args[0], COMMANDS, 1)):
            ctx.fail(f"No such command {args[0]!r}. Did you mean {near[0]!r}?")
        _limit_threads(args)
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for heading, group in _GROUPS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), words) for name, words in group.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (BrokenPipeError, click.exceptions.NoArgsIsHelpError):
            raise  # click leaves quietly, or shows the help
        except click.UsageError as error:
            notice(f"error: {error.format_message()} See `{(error.ctx or ctx).command_path} --help`.")
        except (InputError, OSError) as error:
            notice(f"error: {error}")
        except Exception as error:
            if not is_lack_of_memory(error):
                raise
            notice(f"error: {NO_MEMORY}")
        raise click.exceptions.Exit(_BAD_INPUT)


def _limit_threads(args: list[str]) -> None:
    """Reads --threads ahead of the command, whose module imports the libraries."""
    lenient = {"ignore_unknown_options": True, "allow_extra_args": True, "help_option_names": []}
    reader = click.Command(None, lenient, params=[click.Option(["--threads"], type=click.IntRange(min=1))])
    early = reader.make_context(None, list(args), resilient_parsing=True)
    # A study gives each core cells of its own.
    if threads := 1 if args[0] == "study" else early.params["threads"]:
        os.environ.update(thread_limits(threads))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="%(version)s")
@click.version_option(__version__, "--name", message="preshrunk", help="Show the name and exit.")
def main() -> None:
    """Shrink a neural network, and prove that the small one meets its safety properties.

    \b
    Example:
      preshrunk demo

    Every command has a --help with an example. The exit status is 0 if it did its job, 1 if it could not
    prove or accept what was asked, and 2 for bad input.
    """


def run() -> None:
    """The entry point. What it sets holds for the whole process, which a library must leave alone."""
    # Python's own handler waits for compiled code to return. Dying at once loses nothing: writes are atomic.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # A name that the encoding lacks, as in a pipe on Windows, must not cost the result.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of a GPU at once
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
