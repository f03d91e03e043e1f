"""Bayesian graph structure learning, depth inference and exact Laplace curvature."""

import lazy_loader

__version__ = "0.2.0"

# The names in the stub beside this file are imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
