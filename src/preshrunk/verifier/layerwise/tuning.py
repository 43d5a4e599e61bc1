"""The constants of the search on large networks that were set by trial, on cgan, yolo and residual networks.

They decide only how fast an answer comes, and in how much memory.
"""

MOST_INPUTS_FOR_SYMBOLS = 512
"""Up to this many free inputs, the first bounds come from a zonotope."""

SYMBOLS_PER_LEVEL = 4096
"""The neurons of a level that may get a symbol."""

SYMBOL_BYTES, SYMBOL_BYTES_PER_VARIABLE = 2**28, 128
"""Past the larger of these for its generators, a zonotope ends, and the pass goes on without it."""

LARGE_REMAINDER, REMAINDER_REACH = 2e-3, 5
"""A zonotope's remainder is bounded again at this share of the values' size, through so many levels."""

BYTES_AT_ONCE = 2**22
"""The coefficients on one level of a back-substitution, so that they stay in the cache."""

QUICK_PGD_STEPS, PGD_STEPS = 4, 20
"""The steps of the attack that comes before any bound, and of a full one."""

ROUNDS_PER_ATTACK = 16
"""In a tree of neuron splits, an attack comes after so many batches."""

SUBPROBLEMS_AT_ONCE, FEWEST_SUBPROBLEMS, TABLE_BYTES = 64, 16, 2**25
"""The subproblems that share a pass in float32, and how many do if a level would take over so many bytes."""

WITHIN_ASCENT = 2.0
"""With few inputs, α is tuned only where a proof is less than so many times the margin attained away."""

ROOT_STEPS, SPLITTING_STEPS, RATE, FINAL_RATE = 20, 6, 0.3, 0.3
"""Adam's steps on α and β at the root and on a subproblem, its rate, and the share of that at the end."""

ALPHA_CROWN_STEPS, FIRST_TARGETS, TARGET_GROWTH = 4, 128, 4
"""Adam's steps on a neuron's own bound, how many bounds the first round takes, and the factor to the next."""

TREE_GROWTH = 2.0
"""The factor by which a tree is taken to grow with each neuron that has a part in its gap."""

MOST_SLOPES = 2**25
"""A round's bounds times the unstable neurons. The certificate may have to list as many slopes."""
