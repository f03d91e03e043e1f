"""The kinds of block that describe a node. A new kind takes a file and a line in ``BLOCKS``."""

from functools import partial

from dgl_bayes_gsl.features.blocks import ages, edges, labels, neighbours, own, paths
from dgl_bayes_gsl.features.blocks.base import BlockKind, BlockOptions, FeatureBlock, KnownLabels

_BuiltIn = partial(BlockKind, by_partition=True)

#: By their names in a saved file, which lists the kinds that its fit had.
BLOCKS = {
    "own": _BuiltIn(own.own_blocks, needs_graph=False, respects_time=True),
    "neighbours": _BuiltIn(neighbours.neighbour_blocks),
    "positions": _BuiltIn(neighbours.position_blocks, is_transductive=True),
    "labels": _BuiltIn(labels.nearby_labels, is_transductive=True, reads_labels=True),
    "edges": _BuiltIn(edges.edge_blocks, respects_time=True),
    "paths": _BuiltIn(paths.path_blocks, respects_time=True),
    "ages": _BuiltIn(ages.age_blocks, needs_graph=False, respects_time=True),
    "labels along paths": _BuiltIn(
        labels.labels_along_paths, is_transductive=True, reads_labels=True, respects_time=True
    ),
}
