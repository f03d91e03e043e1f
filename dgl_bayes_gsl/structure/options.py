"""The options of a ``LAG`` and the settings of its fit: their defaults and their checks."""

from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Annotated, Any, ClassVar

from torch import nn

from dgl_bayes_gsl.checks import check_choice, check_count, check_range
from dgl_bayes_gsl.curvature.cost import STRUCTURES
from dgl_bayes_gsl.data import is_graph
from dgl_bayes_gsl.training import options
from dgl_bayes_gsl.training.options import Count, NotNegative, Positive, Rate, Whole, one_of

_KINDS = "scored", "binary"
# The defaults for each of those kinds of edges.
_OPTIONS = {
    "candidates": (10, 5),
    "hidden": (32, 64),
    "hops": (4, 0),
    "k": (0, 3),
    "residual": (False, True),
    "prior_precision": (0.1, 1.0),
}
_SETTINGS = {
    "epochs": (150, 200),
    "lr": (0.02, 0.01),
    "weight_decay": (None, 5e-3),
    "consistency": (2.0, 0.0),
    "steps": (1, 10),
    "edge_lr": (0.2, 1.0),
    "edge_momentum": (0.0, 0.9),
    "edge_decay": (0.0, 0.02),
    "keep": ("last", "objective"),
    "calibrate": (True, True),
}
_OWNERS = dict.fromkeys(["hops", "scorer", "edge_feats"], "scored")
_OWNERS |= dict.fromkeys(["k", "residual", "layer_norm", "edge_momentum", "edge_decay"], "binary")
# The library's backends go by name, and are imported when a fit needs them.
_BACKENDS = {
    "GraphGGN": "dgl_bayes_gsl.curvature.backends",
    "GraphEF": "dgl_bayes_gsl.curvature.backends",
    "GraphProbes": "dgl_bayes_gsl.curvature.probes",
}
_MAX_CLASSES_FOR_EXACT = 32
# A scored fit ends by settling the network on a fixed graph.
_SCORED_CUT_OFF = 0.8
# Its updates are so frequent that measuring at each would slow it down.
_SCORED_MEASURE_EVERY = 10


@dataclass(frozen=True, kw_only=True)
class Options(options.Options):
    """``LAG`` explains the arguments. Those of the other kind of edges are 0 or False."""

    earlier: ClassVar = options.Options.earlier | {
        "has_relative_prior": False,
        "reads_edge_data": False,
    }

    edges: str
    gnn: nn.Module | None = None
    scorer: nn.Module | None = None
    edge_feats: Whole = 0
    candidates: Any
    symmetric: bool
    metric: str
    hidden: Count
    dropout: Rate = 0.5
    hops: int = 0
    k: Whole = 0
    residual: bool
    layer_norm: bool = False
    objective: Annotated[str, one_of("evidence", "likelihood")]
    prior_precision: Positive
    hessian_structure: Annotated[str, one_of(*STRUCTURES)]
    backend: Any
    backend_kwargs: dict[str, Any] | None = None

    # The share of a node's own scores that each hop brings back.
    restart: float = 0.1
    # The own path is scaled down, a tighter prior: it takes many labels to overrule the graph.
    own_scale: float = 0.6
    # Before any label, alike ends speak mildly for an edge.
    median_slope: float = 0.2
    # Added candidates beyond this many a node share their weight, or they would swamp the graph.
    max_added_degree: int = 20
    embedding_width: int = 128
    # Up to this share of what was taken out of a sum, what is left is rounding.
    residue: float = 1e-5
    # A diagonal posterior ignores that the weights' errors cancel, and so overstates the outputs'.
    # Draws are scaled by this one factor, chosen on validation labels.
    cooling: float = 0.18
    # Whether the default prior of a user's network follows the size of its features.
    has_relative_prior: bool = True
    # Whether a user's network gets the data of the given edges, such as their types.
    reads_edge_data: bool = True
    # Only models of format 1 differ in these.
    scales_for_gcn: bool = True
    embeds_for_any_metric: bool = False

    @classmethod
    def of_call(cls, function: Any, arguments: dict[str, Any]) -> "Options":
        edges, backend = arguments["edges"], arguments["backend"]
        check_choice("edges", edges, _KINDS)
        if isinstance(backend, type) and _BACKENDS.get(backend.__name__) == backend.__module__:
            arguments = arguments | {"backend": backend.__name__}
        # A few shared parameters average out the probes' noise. One parameter an edge does not.
        # But exact curvature takes memory in proportion to the labels times the classes squared.
        check_count("n_classes", arguments["n_classes"])
        is_costly = edges == "scored" or arguments["n_classes"] > _MAX_CLASSES_FOR_EXACT
        uses_probes = is_costly and arguments["hessian_structure"] == "diag"
        default = "GraphProbes" if uses_probes else "GraphGGN"
        return cls.of(function, arguments, **_defaults(_OPTIONS, edges, arguments), backend=default)

    def __post_init__(self) -> None:
        from sklearn.neighbors import VALID_METRICS

        super().__post_init__()
        for name, part in {"gnn": self.gnn, "scorer": self.scorer}.items():
            if not isinstance(part, nn.Module | None):
                raise TypeError(f"{name} must be an nn.Module, not {type(part).__name__}.")
        if self.gnn is not None and (
            self.layer_norm or ("residual" in self.chosen and self.residual)
        ):
            raise ValueError("residual and layer_norm shape the built-in GCN, not your own gnn.")
        if isinstance(self.candidates, str):
            check_choice("candidates", self.candidates, ["all"])
        elif not (is_graph(self.candidates) or callable(self.candidates)):
            check_count("candidates", self.candidates, low=0)
        check_count("hops", self.hops, low=int(self.edges == "scored"))
        check_choice("metric", self.metric, sorted({*VALID_METRICS["brute"]} - {"precomputed"}))
        if self.has_own_backend and not _is_backend(self.backend):
            raise TypeError(f"backend must be a class such as GraphGGN, not {self.backend!r}.")
        if self.backend == "GraphProbes" and {"stochastic", "num_samples"} & {
            *(self.backend_kwargs or {})
        }:
            raise ValueError("backend_kwargs are GraphGGN's, but GraphProbes takes n_probes.")

    def shared(self, defaults: dict[str, Any]) -> dict[str, Any]:
        """Another model's ``defaults``, less those that follow from a choice only one has made."""
        made_once = defaults.keys() ^ self.unchosen.keys()
        derived = {"edges": [*_OPTIONS, "backend"], "hessian_structure": ["backend"]}
        foreign = {name for choice in made_once & derived.keys() for name in derived[choice]}
        return {name: value for name, value in defaults.items() if name not in foreign}

    @property
    def fits_prior_to_features(self) -> bool:
        """The built-in networks scale their features, and the other defaults are firm already."""
        is_weak = self.edges == "scored" and self.likelihood != "regression"
        is_default = "prior_precision" not in self.chosen
        return self.has_relative_prior and self.gnn is not None and is_weak and is_default

    @property
    def has_own_backend(self) -> bool:
        return self.backend not in list(_BACKENDS)

    @property
    def backend_class(self) -> Any:
        if self.has_own_backend:
            backends = import_module(_BACKENDS["GraphGGN"])
            return backends.attached(self.backend, self.hessian_structure)
        return getattr(import_module(_BACKENDS[self.backend]), self.backend)


@dataclass(frozen=True, kw_only=True)
class Settings(options.Settings):
    """``LAG.fit`` explains them."""

    is_scored: bool
    weight_decay: float | None = None
    burn_in: Whole
    cut_off: Whole
    update_every: Count
    steps: Count
    edge_lr: Positive
    edge_momentum: Annotated[float, partial(check_range, low=0, high=1)] = 0.0
    edge_decay: NotNegative = 0.0
    keep: Annotated[str, one_of("last", "objective", "val_loss")]

    @classmethod
    def of_call(cls, function: Any, arguments: dict[str, Any], edges: str) -> "Settings":
        is_scored, defaults = edges == "scored", _defaults(_SETTINGS, edges, arguments)
        epochs = defaults["epochs"] if arguments["epochs"] is None else arguments["epochs"]
        check_count("epochs", epochs)
        # A short fit, as on batches, must still update its graph.
        every = min(3, int(epochs) // 30) if is_scored else min(20, int(epochs) // 10)
        defaults["update_every"], defaults["burn_in"] = max(1, every), min(10, int(epochs) // 10)
        defaults["cut_off"] = round(int(epochs) * (_SCORED_CUT_OFF if is_scored else 1))
        return cls.of(function, arguments, **defaults, is_scored=is_scored)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("weight_decay", self.weight_decay or 0, 0)

    def measures(self, epoch: int) -> bool:
        every = _SCORED_MEASURE_EVERY if self.is_scored else self.update_every
        return epoch % every == 0 or epoch == self.epochs

    def updates(self, epoch: int) -> bool:
        # After the last epoch, no training would adapt the network to the new graph.
        in_window = self.burn_in <= epoch <= min(self.cut_off, self.epochs - 1)
        return in_window and epoch % self.update_every == 0

    def lr_at(self, epoch: int) -> float:
        return super().lr_at(epoch) if self.is_scored else self.lr


def _defaults(table: dict[str, Any], edges: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """For this kind of edges, unless an argument belongs to the other."""
    for name, owner in _OWNERS.items():
        if owner != edges and arguments.get(name):
            raise ValueError(f'{name} belongs to edges="{owner}".')
    return {name: values[_KINDS.index(edges)] for name, values in table.items()}


def _is_backend(backend: Any) -> bool:
    from laplace.curvature import CurvatureInterface

    return isinstance(backend, type) and issubclass(backend, CurvatureInterface)
