"""Questions about networks and properties."""
