"""Edge weights for a network that takes none: an edge of weight w counts as w parallel edges.

- ``counted`` has the sums, means, extremes and softmaxes under that rule.
- ``mode`` applies them to whatever scatters along an ``edge_index``, as PyG's layers do.
- ``data/adapters/dgl_stand_in`` applies them to DGL's messages, and ``mailbox`` to its reducers.
- ``layers`` prepares a network for one such forward pass, with ``redirects`` for its attention.

A network can always find another way to its edges, so ``curvature/trial`` checks the result.
"""
