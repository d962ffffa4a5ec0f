"""Measures models on held-out events, with no server. docs/evaluation.md is the guide."""
