"""Following a proof by levels, on a network whose convolutions stay kernels."""
