"""Requirements files: a user's signals, their ranges, and what must hold of them, in TOML."""
