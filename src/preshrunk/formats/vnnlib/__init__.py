"""VNN-LIB 1.0 and 2.x: reading it into a Query, and writing a Query out."""

from preshrunk.formats.vnnlib.reader import parse_query, read_domain, read_query
from preshrunk.formats.vnnlib.writer import format_query, save_query

__all__ = ["format_query", "parse_query", "read_domain", "read_query", "save_query"]
