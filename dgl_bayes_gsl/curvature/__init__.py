"""Exact curvature of DGL models, for laplace-torch and BackPACK."""
