"""The search around flowpipes: where to cut, which runs to suspect, and which sets may be invariant."""
