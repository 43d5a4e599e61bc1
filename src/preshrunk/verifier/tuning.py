"""The constants of the search that were set by trial, each with its effect.

They decide only how fast an answer comes. Each heading names the sets on which its part was tuned.
"""

# Which way to split, and how to attack: acasxu, rl_control, safenlp, nn4sys and random networks.

MOST_INPUTS_FOR_HALVING = 8
"""Up to this many free inputs, input splitting is always chosen."""

FEW_INPUTS = 16
"""Above this many, it never is, and the attack no longer starts with sampling."""

RELUS_AT_NO_INPUTS = 8
"""In between, neuron splitting gets up to this many unstable ReLUs, doubled for every two inputs."""

PGD_STEPS, QUICK_PGD_STEPS = 40, 6
"""The steps of a full attack, and of the one that comes before the first costly bounds."""

CASES_WITH_AN_ATTACK, INPUTS_WITHOUT_ATTACK = 8, 2
"""After so many cases, one with so few free inputs is split at once. That costs less than attacking it."""

ATTACK_SHARE = 0.1
"""The share of the work that goes to attacks once the search has begun."""

# Input splitting: acasxu and lsnc.

NEURON_HANDICAP = 0.7
"""A neuron's score is scaled by this, since splitting an input narrows every later neuron at once."""

MOST_VARIABLES_FOR_A_PROGRAM, WORTH_CONDENSING = 90, 0.8
"""A larger circuit gets no linear program, and is condensed only once that leaves this share of it."""

SIMPLEX_PATIENCE, PATIENCE_PER_NEURON_SPLIT, FEW_NEURONS = 20.0, 5.0, 8
"""How long the simplex goes on far from a proof. With so few unstable neurons it always finishes."""

FAR_FROM_A_PROOF = 10
"""With a bound this many times the margin attained, the children are split again before they are bounded."""

LEAST_SHARE_OF_THE_GAP = 0.05
"""If a bound's own conditions make less of the gap to the margin attained, another one picks the split."""

SHARE_OF_LOCAL_ATTACKS = 0.5
"""The share of attacks that keep to the subdomain in hand. The others take the whole box."""

# Neuron splitting: mnistfc, eran, safenlp, dist_shift, verivital, oval21 and cifar10_resnet.

MOMENTUM, FINAL_RATE = 0.2, 0.4
"""Of Adam on α and β: its momentum, and the share of its rate that is left at the last step."""

SPLITTING_STEPS, SPLITTING_RATE = 6, 0.2
"""Adam's steps and rate on a subproblem, which starts from its parent's α and β."""

ROOT_STEPS = 20
"""Its steps at the root."""

OVERSHOOT, RECOVERY = 1.5, 1.3
"""An ascent that ends this many times further from a proof is undone. A gain raises the rate by that."""

CLEAR_GAIN = 0.9
"""A split has gained clearly if it leaves less than this share of the gap to a proof."""

SPLITS_WITHOUT_GAIN, FEW_VARIABLES = 20, 400
"""After so many splits with no clear gain, a circuit with under so many variables goes to the simplex."""

LEFT_BY_A_PLANE = 0.3
"""The share of the gap under a ReLU's chord that its convex-hull plane is taken to leave."""

MOST_IN_ONE_INPUT = 0.8
"""Where one input makes more of a ReLU's range, a plane is hardly better than a line."""

# Bound tightening: the same sets.

ALPHA_CROWN_STEPS, ALPHA_CROWN_RATE = 6, 0.4
"""Adam's steps and rate on each neuron's own bounds."""

TIGHTENING_STEPS, TIGHTENING_RATE = 4, 0.2
"""The same on a subproblem of one bound's branch and bound."""

FIRST_SUBPROBLEMS, SUBPROBLEM_GROWTH = 100, 4
"""The subproblems for each bound in the first round, and their factor from round to round."""

EVEN_NARROWING, LEAST_TIGHTENING, MOST_TIGHTENING = 0.045, 0.04, 10
"""It gets as much work as the tree when it takes this share off a range, and then that ratio's limits."""

HOPELESS_DEPTH = 100
"""A tree as deep as this is unlikely to end on the present bounds, so tightening gets more."""

WORTH_RESTARTING = 0.85
"""A tree on new bounds replaces the old one if its root leaves less than this share of the gap."""

HEAD_START = 12
"""The batches that a tree gets before any tightening by branching."""
