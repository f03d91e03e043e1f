"""LAG's options as plain data for a file, and back."""

from typing import Any

import dgl

from dgl_bayes_gsl.curvature.backends import GraphEF, GraphGGN
from dgl_bayes_gsl.curvature.probes import GraphProbes
from dgl_bayes_gsl.structure.options import Options

_BACKENDS = {"GraphGGN": GraphGGN, "GraphEF": GraphEF, "GraphProbes": GraphProbes}
# Stands for code of the user's, which a file never holds.
_OWN = "own"


def to_saved(options: Options, own_parts: set[str]) -> dict[str, Any]:
    saved = vars(options) | dict.fromkeys(sorted(own_parts), _OWN)
    candidates = options.candidates
    if isinstance(candidates, dgl.DGLGraph):
        saved["candidates"] = {"ends": candidates.edges(), "n_nodes": candidates.num_nodes()}
    elif callable(candidates):
        saved["candidates"] = _OWN
    saved["backend"] = options.backend.__name__ if options.backend in _BACKENDS.values() else _OWN
    return saved


def from_saved(saved: dict[str, Any], parts: dict[str, Any]) -> dict[str, Any]:
    """The arguments of ``LAG``, with the user's ``parts`` in their places."""
    arguments = saved | {"backend": _BACKENDS.get(saved["backend"])}
    if isinstance(listed := saved["candidates"], dict):
        arguments["candidates"] = dgl.graph(listed["ends"], num_nodes=listed["n_nodes"])
    for name, part in parts.items():
        if saved.get(name) == _OWN and part is None:
            raise ValueError(f"The saved model has your own {name}. Pass it to load as {name}.")
        if saved.get(name) != _OWN and part is not None:
            raise ValueError(f"The saved model needs no {name} of yours. Leave it out.")
        if part is not None:
            arguments[name] = part
    return arguments
