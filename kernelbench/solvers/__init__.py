"""Numerics on arrays and kernels."""
