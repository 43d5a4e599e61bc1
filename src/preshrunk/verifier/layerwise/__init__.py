"""The search on networks that are too large to unroll. It works level by level, on kernels as they are."""
