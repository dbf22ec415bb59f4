"""Fair comparisons of models: on tables, and on time series."""
