"""The options of a ``LAG``: their defaults and their checks."""

from dataclasses import dataclass
from typing import Any

import dgl
from laplace.curvature import CurvatureInterface
from sklearn.neighbors import VALID_METRICS

from dgl_bayes_gsl.curvature.backends import GraphGGN
from dgl_bayes_gsl.curvature.evidence import STRUCTURES
from dgl_bayes_gsl.curvature.probes import DEFAULT_PROBES, GraphProbes
from dgl_bayes_gsl.graph.candidates import CandidateChoice, CandidateFunction
from dgl_bayes_gsl.graph.inputs import check_choice, check_count, check_positive, check_range

_DEFAULTS: dict[str, dict[str, Any]] = {
    "scored": {"candidates": 10, "hidden": 32, "hops": 4, "prior_precision": 0.1},
    "binary": {"candidates": 5, "hidden": 64, "k": 3, "prior_precision": 1.0},
}
_BELONGS_TO = {"hops": "scored", "k": "binary", "residual": "binary", "layer_norm": "binary"}


@dataclass(frozen=True)
class Options:
    """``LAG`` explains them. Those of the other kind of edges are 0 or False."""

    in_feats: int
    n_classes: int
    edges: str
    candidates: CandidateChoice | CandidateFunction
    symmetric: bool
    metric: str
    hidden: int
    dropout: float
    objective: str
    prior_precision: float
    hessian_structure: str
    backend: type[CurvatureInterface]
    backend_kwargs: dict[str, Any] | None = None
    hops: int = 0
    k: int = 0
    residual: bool = False
    layer_norm: bool = False

    @classmethod
    def of(cls, edges: str, **chosen: Any) -> "Options":
        """The defaults for this kind of ``edges``, wherever ``chosen`` holds None."""
        check_choice("edges", edges, list(_DEFAULTS))
        for name, owner in _BELONGS_TO.items():
            if owner != edges and chosen[name]:
                raise ValueError(f'{name} belongs to edges="{owner}".')
        # A few shared parameters average out the probes' noise. One parameter an edge does not.
        uses_probes = edges == "scored" and chosen["hessian_structure"] == "diag"
        backend: dict[str, Any] = {"backend": GraphProbes if uses_probes else GraphGGN}
        chosen = {name: value for name, value in chosen.items() if value is not None}
        return cls(edges=edges, **_DEFAULTS[edges] | backend | chosen)

    def __post_init__(self) -> None:
        check_count("in_feats", self.in_feats)
        check_count("n_classes", self.n_classes, low=2)
        if isinstance(self.candidates, str):
            check_choice("candidates", self.candidates, ["all"])
        elif not (isinstance(self.candidates, dgl.DGLGraph) or callable(self.candidates)):
            check_count("candidates", self.candidates, low=0)
        check_count("k", self.k, low=0)
        check_count("hops", self.hops, low=int(self.edges == "scored"))
        check_count("hidden", self.hidden)
        check_range("dropout", self.dropout, 0, 0.99)
        check_choice("objective", self.objective, ["evidence", "likelihood"])
        check_positive("prior_precision", self.prior_precision)
        check_choice("hessian_structure", self.hessian_structure, STRUCTURES)
        if not (isinstance(self.backend, type) and issubclass(self.backend, CurvatureInterface)):
            raise TypeError(f"backend must be a class such as GraphGGN, not {self.backend!r}.")
        if self.backend is GraphProbes and {"stochastic", "num_samples"} & set(
            self.backend_kwargs or {}
        ):
            raise ValueError("backend_kwargs are GraphGGN's, but GraphProbes takes n_probes.")
        check_choice("metric", self.metric, sorted(VALID_METRICS["brute"]))

    @property
    def n_probes(self) -> int:
        """The probes behind the evidence's curvature, or 0 if it takes none."""
        kwargs = self.backend_kwargs or {}
        if self.objective != "evidence":
            return 0
        if issubclass(self.backend, GraphProbes):
            return kwargs.get("n_probes", DEFAULT_PROBES)
        return kwargs.get("num_samples", 1) if kwargs.get("stochastic") else 0
