import numpy as np
import pytest
from numpy.testing import assert_allclose

import kernelbench as kb


def test_equals_the_normal_equations(rng):
    x, y = np.arange(1.0, 7), rng.normal(size=6)
    V = np.vander(x, 6, increasing=True)
    expected = np.linalg.solve(V.T @ V + 0.5 * np.eye(6), V.T @ y)
    model = kb.PolynomialRidge(5, 0.5).fit(x, y)
    assert_allclose(model.coef_, expected, rtol=1e-6)
    assert_allclose(model.predict([7.0]), np.polyval(expected[::-1], 7), rtol=1e-6)


def test_high_degrees_interpolate(rng):
    x, y = np.arange(1.0, 27), rng.normal(size=26)
    assert_allclose(kb.PolynomialRidge(25).fit(x, y).predict(x), y, atol=1e-8)
    with pytest.raises(ValueError, match="27 distinct values"):
        kb.PolynomialRidge(26).fit(x, y)
