"""Rows, tiles, factorisations and Gram operators, shared by the kernels and both solvers."""
