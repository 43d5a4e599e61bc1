"""One function for each command: read, call the engines, write."""
