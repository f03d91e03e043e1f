"""Bayesian graph structure learning, depth inference and exact Laplace curvature for DGL."""
