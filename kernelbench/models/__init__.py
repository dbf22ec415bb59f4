"""scikit-learn estimators: each validates its input, calls a solver and keeps the result."""
