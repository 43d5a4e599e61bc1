"""A lowered network whose convolutions stay kernels, and products with its weights.

This is linear algebra, and bounds nothing. The verifier and the checker both use it, as they might a BLAS.
"""
