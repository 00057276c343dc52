"""Metrics, confidence intervals, significance tests and perturbations, without torch."""
