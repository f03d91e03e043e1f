"""Compiled CPU loops for the sums of squares, whose terms are too many to store."""
