"""Gaussian process regression: likelihoods, their optimisation, and posteriors."""
