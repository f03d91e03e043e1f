"""A residual GraphSAGE, which keeps what a node is apart from what its neighbours are."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_bayes_gsl.data import Graph
from dgl_bayes_gsl.nn.encoder import Encoder
from dgl_bayes_gsl.nn.hop import degree_scale, hop
from dgl_bayes_gsl.ops.noise import scale_some


class ResidualSage(nn.Module):
    """Blocks that add a function of a node's normalised state and of its neighbours' mean."""

    def __init__(
        self, in_feats: int, n_outputs: int, n_blocks: int, dropout: float = 0.0, width: int = 64
    ) -> None:
        super().__init__()
        self.encoder = Encoder(in_feats, width, dropout)
        self.blocks = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(n_blocks))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, n_outputs)

    @staticmethod
    def sizes_of(state: dict[str, Tensor]) -> tuple[int, int, int, float, int]:
        """The arguments of a network that could load this ``state_dict`` and predict."""
        (in_feats, width), n_outputs = state["encoder.weight"].shape, len(state["head.bias"])
        n_blocks = sum(name.startswith("blocks") for name in state) // 2
        return in_feats, n_outputs, n_blocks, 0.0, width

    def forward(self, graph: Graph, feat: Tensor) -> Tensor:
        graph = graph.with_weight(graph.weight * degree_scale(graph, graph.weight, "right"))
        (state,), dropout = self.encoder(feat), self.encoder.dropout * self.training
        for block in self.blocks:
            normal = F.layer_norm(state, state.shape[1:])
            update = block(torch.cat([normal, hop(graph, normal)], dim=1))
            if dropout:
                scale_some(update, dropout, 0.0)
            state = state.add(update.relu_(), alpha=1 / (1 - dropout))
        return self.head(self.norm(state))
