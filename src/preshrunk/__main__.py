"""`python -m preshrunk`."""

from preshrunk.cli.main import run

run()
