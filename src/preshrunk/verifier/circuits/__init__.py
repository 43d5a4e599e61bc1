"""The form in which kernels see a problem, and every bound that a proof rests on."""
