"""From a user's graph and features to a prepared graph."""

import dgl
from dgl.dataloading import BlockSampler
from torch import Tensor

from dgl_bayes_gsl.depth.batches import Batches, Source
from dgl_bayes_gsl.depth.kernels import Kernel
from dgl_bayes_gsl.depth.options import Options
from dgl_bayes_gsl.depth.prepared import PreparedGraph, prepare
from dgl_bayes_gsl.graph.edges import Edges, read_undirected
from dgl_bayes_gsl.graph.inputs import as_features
from dgl_bayes_gsl.graph.scaling import FeatureScaler
from dgl_bayes_gsl.memo import Memo, SameObjects


class Reader:
    """Checks and prepares inputs with a model's scaler and kernel."""

    def __init__(self, options: Options, scaler: FeatureScaler, kernel: Kernel) -> None:
        self._options, self._scaler, self._kernel = options, scaler, kernel
        # With the graph goes whether its scaling was measured on its own features.
        self._memo: Memo[tuple[PreparedGraph, bool]] = Memo()

    def check(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None
    ) -> tuple[Edges, Tensor]:
        feat = as_features(feat, self._options.in_feats, self._scaler.scale)
        if self._options.kernel == "edge_weight" and edge_weight is None:
            raise ValueError('kernel="edge_weight" needs an edge_weight.')
        return read_undirected(graph, feat, edge_weight), feat

    def prepare(self, edges: Edges, feat: Tensor) -> PreparedGraph:
        return prepare(edges, feat, self._scaler.scaling_for(feat), self._kernel)

    def read(self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None) -> PreparedGraph:
        return self.prepare(*self.check(graph, feat, edge_weight))

    def read_for_step(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None
    ) -> PreparedGraph:
        """``read``, once for all steps on the same inputs."""
        prepared, _ = self._memo.get(
            SameObjects(graph, feat, edge_weight),
            lambda: (self.read(graph, feat, edge_weight), not self._scaler.is_set),
            lambda entry: self._is_scaled_as_now(*entry),
        )
        return prepared

    def source(
        self, graph: PreparedGraph, sampler: BlockSampler | None, batch_size: int | None
    ) -> Source:
        if sampler is None:
            return graph
        return Batches(graph, sampler, batch_size, self._options.truncation)

    def fixing_scale(self, logits: Tensor, graph: PreparedGraph) -> Tensor:
        """Let the first backward pass fix the feature scale, which a mere forward pass must not."""

        def fix(_: Tensor) -> None:
            if not self._scaler.is_set:
                self._scaler.adopt(graph.scaling)

        if logits.requires_grad and not self._scaler.is_set:
            logits.register_hook(fix)
        return logits

    def _is_scaled_as_now(self, graph: PreparedGraph, by_own_features: bool) -> bool:
        (shift, scale), now = graph.scaling, self._scaler
        if (scale.dtype, scale.device) != (now.scale.dtype, now.scale.device):
            return False
        return shift.equal(now.shift) and scale.equal(now.scale) if now.is_set else by_own_features
