"""From the solver's answer to a verdict about the user's own files."""
