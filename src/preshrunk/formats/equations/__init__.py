"""A plant as a TOML file of equations."""

from preshrunk.formats.equations.reader import Equations, parse_equations

__all__ = ["Equations", "parse_equations"]
