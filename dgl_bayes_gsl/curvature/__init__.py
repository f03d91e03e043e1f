"""Exact curvature of graph networks: drop-ins for BackPACK's names, and the means to add a rule."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
