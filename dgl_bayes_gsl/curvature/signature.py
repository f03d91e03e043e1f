"""What a user's network expects, as far as its ``forward`` and its layers tell."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from inspect import Parameter
from typing import Literal

from torch import nn

from dgl_bayes_gsl.curvature.stored_graph import stores_graph

#: How a network gets its edges. A "graph" is DGL's or a PyG ``Data``.
Form = Literal["graph", "blocks", "edge_index", "adjacency", "stored"]
Order = tuple[str, ...]

# What people call the parameters.
_FEATURES = {"x", "h", "feat", "feats", "feature", "features", "input", "inputs", "x_dict"}
_FEATURES |= {"in_feat", "nfeat", "node_feat", "node_feats", "node_features"}
_BLOCKS = {"blocks", "mfgs", "bipartites"}
_GRAPHS = {"g", "graph", "block", "data", "batch", *_BLOCKS}
_EDGE_INDICES = {"edge_index", "edge_index_dict"}
_ADJACENCIES = {"a", "adj", "adj_t", "adjacency"}
_WEIGHTS = {"edge_weight", "edge_weights", "edge_weight_dict", "eweight"}
_DGL_WORDS = {"update_all", "ndata", "srcdata"}


@dataclass(frozen=True)
class Signature:
    """How to call a network.

    Attributes:
        order: Its positional arguments, each ``"graph"`` or ``"feat"``. A graph that comes without
            the features holds them.
        library: ``"dgl"`` or ``"torch_geometric"``, if its layers tell.
        weight: Its parameter for edge weights, if it names one.
        others: Its further parameters.
        names_transpose: Whether it calls its edges ``adj_t``.
    """

    form: Form
    order: Order
    library: str | None
    weight: str | None
    others: tuple[Parameter, ...]
    takes_any_keyword: bool
    names_transpose: bool

    @property
    def needs_weight(self) -> bool:
        return any(p.name == self.weight and p.default is p.empty for p in self.others)

    @property
    def weight_keyword(self) -> str | None:
        """The keyword under which it accepts weights that the user gave explicitly."""
        return self.weight or ("edge_weight" if self.takes_any_keyword else None)


def signature_of(gnn: nn.Module) -> Signature:
    everything = parameters_of(gnn)
    parameters = [p for p in everything if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    leading = [p for p in parameters[:2] if _is_main(p)]
    names, library = [p.name.lower() for p in leading], _library(gnn)
    names_edges = (_GRAPHS | _EDGE_INDICES | _ADJACENCIES).intersection(names)
    if len(names) == 2 and names[0] in _FEATURES and not names_edges and stores_graph(gnn):
        names, leading = names[:1], leading[:1]
    if len(names) < 2 and any(p.kind is p.VAR_POSITIONAL for p in everything):
        names = ["graph", "feat"]
    form, order = _of_two(names, library) if len(names) == 2 else _of_fewer(gnn, names, library)
    others = parameters[len(leading) :]
    weight = next((p.name for p in others if p.name in _WEIGHTS), None)
    return Signature(
        form,
        order,
        library,
        weight,
        tuple(others),
        any(p.kind is p.VAR_KEYWORD for p in everything),
        "adj_t" in names,
    )


def parameters_of(module: nn.Module) -> list[Parameter]:
    # PyG's Sequential takes any arguments, and lists their names itself.
    if names := getattr(getattr(module, "signature", None), "param_dict", None):
        return [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    return list(inspect.signature(module.forward).parameters.values())


def graph_layers(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """The outermost layers within ``module`` that take one graph, by name."""
    for name, layer in module.named_children():
        if any(p.name in _GRAPHS - _BLOCKS for p in parameters_of(layer)[:1]):
            yield prefix + name, layer
        else:
            yield from graph_layers(layer, f"{prefix}{name}.")


def _is_main(parameter: Parameter) -> bool:
    """Whether it may be the graph or the features, rather than an option."""
    name, default = parameter.name, parameter.default
    is_option = parameter.kind is parameter.KEYWORD_ONLY or default not in (None, parameter.empty)
    is_of_edges = name in _WEIGHTS or (name.startswith("edge_") and name not in _EDGE_INDICES)
    return not (is_option or is_of_edges)


def _of_two(names: list[str], library: str | None) -> tuple[Form, Order]:
    first, second = names
    edges = _EDGE_INDICES | _ADJACENCIES
    follows_features = second in _GRAPHS or (library != "dgl" and second not in _FEATURES)
    is_second = second in edges or (first in _FEATURES and follows_features)
    name, order = (second, ("feat", "graph")) if is_second else (first, ("graph", "feat"))
    if name in _BLOCKS:
        return "blocks", order
    if name in _EDGE_INDICES:
        return "edge_index", order
    if name in _GRAPHS or library == "dgl" or not (is_second or name in _ADJACENCIES):
        return "graph", order
    return "adjacency" if library is None and name in _ADJACENCIES else "edge_index", order


def _of_fewer(gnn: nn.Module, names: list[str], library: str | None) -> tuple[Form, Order]:
    if not names:
        return "stored", ()
    (name,) = names
    if name in _EDGE_INDICES:
        return "edge_index", ("graph",)
    is_data = name in _GRAPHS or "x" in _names_in(type(gnn))  # As in data.x.
    if not is_data and (stores_graph(gnn) or (library is None and name in _FEATURES)):
        return "stored", ("feat",)
    return "blocks" if name in _BLOCKS else "graph", ("graph",)


def _library(gnn: nn.Module) -> str | None:
    classes = {base for layer in gnn.modules() for base in type(layer).__mro__}
    packages = {base.__module__.partition(".")[0] for base in classes}
    if "dgl" in packages:
        return "dgl"
    if any(_DGL_WORDS.intersection(_names_in(base)) for base in classes):
        return "dgl"
    return "torch_geometric" if "torch_geometric" in packages else None


def _names_in(layer: type) -> tuple[str, ...]:
    """The attributes and globals that the ``forward`` of this very class names."""
    return getattr(getattr(vars(layer).get("forward"), "__code__", None), "co_names", ())
