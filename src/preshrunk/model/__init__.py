"""Networks, queries and results: immutable values with no I/O."""
