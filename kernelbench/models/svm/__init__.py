"""Support vector machines as scikit-learn estimators."""
