"""``LAG``'s built-in network on one learned graph, once for each fold of the labels."""

from collections.abc import Sequence

from torch import Tensor

from dgl_bayes_gsl.data import Inputs, Labelled
from dgl_bayes_gsl.nn.hop import normalised
from dgl_bayes_gsl.structure.diffusion import DiffusionNet
from dgl_bayes_gsl.structure.lag import LAG
from dgl_bayes_gsl.training.options import Settings
from dgl_bayes_gsl.training.side_by_side import SideBySide, train_together


def fit_networks(
    lag: LAG, learned: Inputs, trains: Sequence[Labelled], settings: Settings
) -> list[dict[str, Tensor]]:
    """The state of a new network for each of ``trains``. ``lag`` is fitted, and stays as it is."""
    networks = SideBySide([DiffusionNet(lag.options) for _ in trains])
    graph, wide = normalised(learned.graph, "both"), networks.wide
    train_together(
        lambda: (wide(graph, learned.feat), 0.0),
        [*wide.parameters()],
        trains,
        lag.likelihood,
        settings,
        weight_decay=lag.options.prior_precision,
    )
    return networks.states()
