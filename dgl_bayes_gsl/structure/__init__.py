"""LAG: graph structure learning by the Laplace evidence."""
