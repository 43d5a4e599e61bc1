"""All parsing and writing. Files are normalised once, here."""
