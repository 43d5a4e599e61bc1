"""Every bound that a proof rests on. Each pays for its own rounding."""
