"""The kinds of block that describe a node. A new kind takes a file and a line in ``BLOCKS``."""

from dgl_bayes_gsl.features.blocks import ages, edges, labels, neighbours, own, paths
from dgl_bayes_gsl.features.blocks.base import BlockKind, BlockOptions, FeatureBlock, KnownLabels

#: By their names in a saved file, which lists the kinds that its fit had.
BLOCKS = {
    "own": BlockKind(own.own_blocks, needs_graph=False, respects_time=True),
    "neighbours": BlockKind(neighbours.neighbour_blocks),
    "positions": BlockKind(neighbours.position_blocks, is_transductive=True),
    "labels": BlockKind(labels.nearby_labels, is_transductive=True, reads_labels=True),
    "edges": BlockKind(edges.edge_blocks, respects_time=True),
    "paths": BlockKind(paths.path_blocks, respects_time=True),
    "ages": BlockKind(ages.age_blocks, needs_graph=False, respects_time=True),
    "labels along paths": BlockKind(
        labels.labels_along_paths, is_transductive=True, reads_labels=True, respects_time=True
    ),
}
