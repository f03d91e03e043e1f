"""A Gaussian process over blocks of features, fitted by its exact evidence."""
