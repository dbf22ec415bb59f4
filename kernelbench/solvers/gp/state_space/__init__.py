"""Exact inference in time linear in the rows, for kernels that have a state-space form."""
