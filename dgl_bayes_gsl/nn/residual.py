"""A deep residual network, which keeps a node apart from its neighbours along each relation."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch.nn.functional as F
from torch import Tensor, nn

from dgl_bayes_gsl.data import Graph
from dgl_bayes_gsl.nn.encoder import Encoder
from dgl_bayes_gsl.nn.hop import normalised
from dgl_bayes_gsl.nn.layers import Linear
from dgl_bayes_gsl.ops.edge_sums import weighted_sum
from dgl_bayes_gsl.ops.noise import scale_some


class Neighbours(NamedTuple):
    """One relation's edges into its ``receivers``, so that its cost is linear in those edges."""

    weight: Tensor
    src: Tensor
    places: Tensor
    receivers: Tensor

    @classmethod
    def of(cls, graph: Graph) -> Self:
        receivers, places = graph.dst.unique(return_inverse=True)
        return cls(normalised(graph, "right").weight, graph.src, places, receivers)

    def mean(self, state: Tensor) -> Tensor:
        return weighted_sum(state, self.weight, self.src, self.places, len(self.receivers))


class ResidualSage(nn.Module):
    """Blocks that add a function of a node's normalised state and of its neighbours' means."""

    def __init__(
        self,
        in_feats: int,
        n_outputs: int,
        n_blocks: int,
        dropout: float = 0.0,
        width: int = 64,
        n_relations: int = 1,
    ) -> None:
        super().__init__()
        self.encoder = Encoder(in_feats, width, dropout)
        self.blocks = nn.ModuleList(
            Linear((1 + n_relations) * width, width) for _ in range(n_blocks)
        )
        self.norm, self.head = nn.LayerNorm(width), Linear(width, n_outputs)

    @staticmethod
    def sizes_of(state: dict[str, Tensor]) -> tuple[int, int, int, float, int, int]:
        """The arguments of a network that could load this ``state_dict`` and predict."""
        (in_feats, width), n_outputs = state["encoder.weight"].shape, len(state["head.bias"])
        n_blocks = sum(name.startswith("blocks") for name in state) // 2
        return (
            in_feats,
            n_outputs,
            n_blocks,
            0.0,
            width,
            state["blocks.0.weight"].shape[1] // width - 1,
        )

    def later_weights(self) -> list[Tensor]:
        """Views of each block's weights for the relations after the first."""
        weights = (block.get_parameter("weight") for block in self.blocks)
        return [weight[:, 2 * len(weight) :] for weight in weights]

    def forward(self, relations: Sequence[Neighbours], feat: Tensor) -> Tensor:
        (state,), dropout = self.encoder(feat), self.encoder.dropout * self.training
        for block in self.blocks:
            normal = F.layer_norm(state, state.shape[1:])
            own, *others = block.get_parameter("weight").split(state.shape[1], dim=1)
            update = F.linear(normal, own, block.get_parameter("bias"))
            for relation, weight in zip(relations, others, strict=True):
                if len(relation.receivers) == len(state):
                    update.addmm_(relation.mean(normal), weight.T)
                else:
                    update.index_add_(0, relation.receivers, relation.mean(normal) @ weight.T)
            if dropout:
                scale_some(update, dropout, 0.0)
            state = state.add(update.relu_(), alpha=1 / (1 - dropout))
        return self.head(self.norm(state))
