"""Properties of two runs: monotonicity, fairness, Lipschitz bounds and global robustness."""
