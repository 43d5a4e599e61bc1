import numpy as np

from preshrunk.data.fidelity import compare_outputs
from preshrunk.report import tables


def test_a_small_output_is_not_hidden_behind_a_large_one():
    wanted = np.array([[-1000, -0.002, 5], [1000, 0.002, 5]])
    rows = tables.figures(compare_outputs(wanted, wanted + np.array([10, 0.001, 0]), None))
    alone = [row for row in rows if "alone" in row[0]]
    assert alone == [("The same for Y_1 alone", "0.5"), ("The same for Y_0 alone", "0.01")]
