"""Gaussian processes: a model of GPyTorch modules, and fast inference and learning for it."""
