"""A Gaussian process over views of a node, fitted by its exact evidence."""
