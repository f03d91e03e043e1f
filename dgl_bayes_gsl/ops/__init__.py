"""Sparse products and inner loops. Each has a plain torch form, and a compiled one for the CPU."""
