"""Which differences each tolerance lets through."""

import numpy as np
import pytest
from judges import data

from onnxfix.verify.compare import Tolerance, difference
from onnxfix.verify.tolerances import Precision

X = data(40, 50)
MASKED = np.where(X > 0, X, np.finfo(np.float32).min)
LEVELS = np.round(X * 30).astype(np.int8)
FLOAT, STEP = Precision().tolerance(), Precision(quantizers=1, step=1).tolerance()


def is_close(expected, actual, tolerance):
    return difference(expected, actual, tolerance, ("before", "after")) is None


@pytest.mark.parametrize(
    ("expected", "actual", "tolerance", "close"),
    [
        (X, np.nextafter(X, 9), Tolerance(), False),
        (X, np.nextafter(X, 9), FLOAT, True),
        (X, X * 1.001, FLOAT, False),
        (X * 1e-4, X * 2e-4, FLOAT, False),  # small outputs are held to their own scale
        (MASKED, np.where(X > 0, X * 2, MASKED), FLOAT, False),
        (np.float32([np.nan, np.inf, 1]), np.float32([np.nan, np.inf, 1.000001]), FLOAT, True),
        (np.float32([np.nan, 1]), np.float32([0, 1]), FLOAT, False),
        (np.float32([np.inf, 1]), np.float32([0, 1]), FLOAT, False),
        (np.int64([2**62]), np.int64([2**62 + 1]), FLOAT, False),
        (LEVELS, LEVELS + (X > 1.5), STEP, True),
        (LEVELS, np.floor(X * 30).astype(np.int8) - 1, STEP, False),
        ([{"a": 0.5}], [{"b": 0.5}], FLOAT, False),
        ([X, X], [X], FLOAT, False),
        (np.array(True), np.int32([1]), Tolerance(any_type=True), True),
        (np.array(True), np.int32(1), Tolerance(), False),
    ],
)
def test_closeness(expected, actual, tolerance, close):
    assert is_close(expected, actual, tolerance) == close
