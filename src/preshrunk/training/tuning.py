"""The constants of training that were set by trial, each with its effect.

None affects whether a proof is sound. Each heading names the work on which its part was tuned.
"""

# Schedules and students: ACAS Xu at 100 neurons, mostly network 1_1.

WARM_UP, COOL_DOWN = 0.02, 0.8
"""The shares of a schedule over which the rate rises from zero, and falls back to it."""

FEWEST_WARMING_STEPS = 100
"""With fewer, the momentum overshoots."""

DRAFT_WIDENING = 1.8
"""A dense student starts this many times wider than it ends."""

DEPTH_FROM_NEURONS = (1, 6, 48, 240)
"""The sizes from which a student gets one, two, three and four hidden layers."""

LARGE_STUDENTS_RATE = 0.006
"""The learning rate of a student that is too large to start wide."""

FIRST_CUT, LAST_CUT, CUTS = 0.1, 0.6, 16
"""When narrowing begins and ends, as shares of the schedule, and in how many steps."""

RARE_SHARE, RARITY_POWER = 0.01, 0.15
"""A row counts by its decision's share, or this share if that is larger, to minus this power."""

EASY_ROW_CHANCE = 0.4
"""How often a row with no loss is picked, against one of average steepness."""

TOLERATED_MISSES, MOST_EMPHASIS = 0.16, 4
"""A decision that is missed more often than this counts up to that many times."""

# Compiling: dense students of 40 to 190 neurons.

BRIEF_WORK, WORK_OF_ANY_STEP = 2 * 10**7, 2000
"""Optimised code pays from so many steps times multiplications. Each step counts for that many more."""

# Meeting properties: ACAS Xu's ten.

USUAL_MARGIN = 0.1
"""How far inside the safe set a student aims, in standard deviations of the original's outputs."""

HINGE_WEIGHT, HINGE_GROWTH = 0.02, 2
"""The first weight of a property's hinge, and its factor after each counterexample."""

MARGIN_GROWTH, WIDEST_MARGIN = 1.7, 3 * USUAL_MARGIN
"""The margin's factor after each counterexample, and its limit."""

HARDNESS = 3
"""The rank of a picked point, worst first, is a uniform number to this power."""

FIRST_BOX_WEIGHT, BOX_GROWTH = 0.003, 3
"""The first weight of the loss on bounds, and the factor of it and of its boxes after each slow proof."""

PGD_STRIDES = (0.2, 0.1, 0.05, 0.02, 0.01, 0.003)
"""The steps of the attack during training, as shares of the box."""

QUICK_BRANCHES = 400
"""A proof with more branches than this for each case is slow, and training then eases it."""

SHARE_FOR_A_CASE, SHARES_FROM_REGIONS = 2**-12, (0.005, 0.5)
"""The share of the transfer set that comes from each case's region, and the limits of all together."""

ROUND_SHARE, FEWEST_ROUND_STEPS = 0.05, 400
"""A round after a counterexample gets this share of the student's steps, and at least so many."""

FIRST_ROUND_RATE = 0.0006
"""The learning rate of the first such round. Round k has k times as much."""

# Retraining an abstraction: the poster's MNIST network.

RATE_PER_SQUARED_ERROR = 0.012
"""The learning rate, over the square of the abstraction's relative error."""

LEAST_TUNING_RATE, MOST_TUNING_RATE = 0.0002, 0.003
"""The limits of that rate."""

# Repair: ACAS Xu's networks 2_1, 2_7, 3_5, 3_9, 4_7 and 5_1.

REPAIR_STEPS, REPAIR_RATE = 1500, 3e-5
"""The steps and the rate with which the original's own weights are trained. Noise grows with the rate."""

REPAIR_ROUNDS, REPAIR_ROUND_STEPS, REPAIR_ROUND_RATE = 30, 500, 1e-5
"""The most rounds after that, and each one's steps and rate."""

STUCK_SHARE, STUCK_GROWTH, PATIENT_ROUNDS = 0.05, 3, 10
"""The rate grows by this factor while that share of the training's own points is unsafe, or after so many
rounds.
"""


REPAIR_HINGE, REPAIR_HINGE_GROWTH, REPAIR_MARGINS = 0.004, 1.5, 2
"""A weak hinge changes less.

This is its weight, that weight's factor, and the factor on the first margins.
"""

# Asking a slow original: Friedman's functions, and classifiers of few inputs.

SHARE_ASKED_AT_RANDOM = 0.4
"""The share of the calls that comes before the pilot student."""

BORDER_SHARE = 0.1
"""The share of the inputs that counts as near a border."""

LEAST_INTEREST_IN_DECISIONS, LEAST_INTEREST_IN_VALUES = 0.3, 1.0
"""What is added to each input's interest, whose mean is 1. Values gain little from a strong preference."""

# Robustness: mnistfc's networks, with MNIST images.

ROBUST_WEIGHT = 3.0
"""The weight of the robust loss beside imitation."""

INSTABILITY_WEIGHT = 0.3
"""Within it, the weight of the share of unstable ReLUs."""

IBP_SHARE = 0.1
"""How much of a lead is estimated by interval bounds. The rest is by an attack."""

RAMP, LONGEST_RAMP = 0.3, 500
"""The share and the most of the steps over which the balls grow to their size."""

BALL_WIDENING = 1.1
"""Balls are trained this much wider, so that a proof at their true size has room."""

# Closed loops: the pendulum, the double integrator and the lane-keeping example.

COST_OF_A_LOOP_STEP = 0.25
"""What one step of the loop adds to a training step, which shortens the schedule."""

STRAYING = 0.3
"""How far around the original's runs the student learns, in standard deviations of the states."""

LOOP_EASING = 1.5
"""The margin's factor after each slow proof."""

# Properties of two runs. Tuned on Lipschitz bounds and guarded orders of random networks with 3 and 6 inputs.
PAIR_MARGIN = 0.02
"""How far inside a Lipschitz bound or a tolerance a student is first asked to stay, as a share of it."""
ORDER_MARGIN = 0.002
"""The least rise across the region that an order first asks for, as a share of the output's spread."""
PAIR_MARGIN_GROWTH, WIDEST_PAIR_MARGIN, PAIR_BOX_GROWTH = 1.4, 0.25, 1.6
"""After a failed proof: how the margin grows, and the boxes on which bounds must show the claim."""
PAIR_WEIGHT, MOST_PAIR_WEIGHT = 0.02, 10.0
"""Of the hinge against imitation."""
LESSON_WEIGHT_GROWTH, PAIR_WEIGHT_GROWTH = 1.25, 2.0
"""Its growth after a lesson that met a violation, and after a failed proof."""
