"""The form in which kernels see a network and an unsafe condition."""
