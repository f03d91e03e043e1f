"""Post-hoc calibration of a network that the user has trained.

``laplace_gnn`` fits the posterior and the temperatures. Without validation labels, ``accuracy``
estimates how often the network is right, from a linear ``surrogate`` and by ``retraining`` it.
"""
