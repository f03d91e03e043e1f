"""Exact curvature of graph networks: drop-ins for BackPACK's names, and the means to add a rule.

From the user inwards:

- The fronts: ``backends`` and ``predictive`` for laplace-torch, ``evidence``, and ``extensions``.
- From a network, loader and labels to samples: ``id_model``, ``node_model``, ``link_model``,
  ``graph_model``, ``callers``, ``loader``, ``targets`` and ``hooks``.
- Running a user's network: ``signature`` reads what it takes, ``stored_graph`` finds what it keeps,
  ``presenting`` makes its graph, and ``calling``, ``typed_calling`` and ``masked`` run it.
  ``trial`` and ``weighing_trial`` check on a copy that edge weights reach it.
- ``batch_sum`` adds up batches and processes differentiably, and ``cost`` knows sizes beforehand.
- ``roots`` and ``loss_roots`` decide between the GGN, its estimate and the Fisher.
- ``engine`` sums each structure over chunks of nodes, within a ``budget``.
- ``recording`` runs the forward pass, and checks that autograd saw every use of a parameter.
- The fast route has one of ``rules`` for each node of the ``autograd_graph``, on a ``tape`` of
  ``operation``. The general route is ``backprop``. It and ``probes`` take ``backward_passes``.
- ``factors`` holds the factor on (labelled node, row) pairs in the cheapest exact form, and
  ``layout`` knows which dimension holds a tensor's rows.
- ``shares`` and ``matrix_share`` turn the factor at a parameter into its curvature.

A row is a node, an edge or a graph, so attention needs no rule of its own: DGL's kernels and PyG's
indexing both become steps from nodes to edges and back. On the edges the factor stays ``Deferred``.
It notes each edge's gate, such as one attention weight a head, and is written out only at the
nodes, by ``ops/path_sums``. The fast route takes no second derivative of any node, so the
evidence's gradient is right even where a library's is not.

The engine builds an N × N array only where receptive fields cover much of a small graph. It then
sums them into a Gram tensor over nodes, if that is no larger than the factor itself.

The rules read autograd's ``_saved_*`` attributes and, in ``data/adapters/dgl_nodes``, DGL's
``backward_cache``. Neither is a stable interface, so ``test_exactness.py`` and
``test_compositions.py`` check the rules against whole Jacobians, alone and in random models.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
