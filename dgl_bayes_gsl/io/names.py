"""What a file calls each tensor. These names outlive any move of the attribute that holds it."""

import re
from collections.abc import Mapping
from typing import Any

# A star stands for the same text on both sides. Give an attribute that moves a line of its own.
_PATHS = {
    "recipe": "recipe",
    "target *": "likelihood.*",
    "features *": "scaler.*",
    "fitted rows": "known_rows.prints",  # It is only read, from older files.
    "digest of the fitted rows": "known_rows.digest",
    "positions *": "positions.*",
    # LAG
    "facts of the fit": "facts",
    "posterior deviations": "deviations",
    "own network: *": "gnn.*",
    "own scorer: *": "structure.scorer.*",
    "scored features *": "structure.scaler.*",
    "embedding *": "structure.embedding.*",
    "edge columns *": "structure.column_scaler.*",
    "edges *": "structure.*",
    # DepthGNN
    "hidden *": "network.encoder.*",
    "own head": "network.own_weight",
    "output *": "network.head.*",
    "own layers: *": "network.layers.*",
    "hop *": "network.convs.*.weight",
    "sticks *": "process.sticks.raw_*",
    "kernel *": "process.kernel.raw_*",
    # Whatever a user's subclass adds.
    "own attribute: *": "*",
}
# The parts that a user's module can replace, when they are built in.
_BUILT_IN_PATHS = {
    "encoder *": "gnn.encoder.*",
    "head *": "gnn.heads.*",
    "layer norm *": "gnn.norm.*",
    "convolution *": "gnn.*",
    "scorer *": "structure.scorer.*",
}


def to_names(state: Mapping[str, Any], own_parts: tuple[str, ...]) -> dict[str, Any]:
    """A ``state_dict`` for a file. Paths that start with ``own_parts`` are the user's modules."""
    built_in = {p: name for name, p in _BUILT_IN_PATHS.items() if not p.startswith(own_parts)}
    return renamed(state, built_in | {p: name for name, p in _PATHS.items() if p not in built_in})


def to_paths(state: Mapping[str, Any]) -> dict[str, Any]:
    """The ``state_dict`` that a file holds."""
    return renamed(state, _BUILT_IN_PATHS | _PATHS)


def renamed(state: Mapping[str, Any], table: Mapping[str, str]) -> dict[str, Any]:
    """``state`` under the first entry of ``table`` that fits each key."""

    def new_key(key: str) -> str:
        for old, new in table.items():
            if match := re.fullmatch(re.escape(old).replace(r"\*", "(.+)"), key):
                return new.replace("*", "".join(match.groups()))
        raise ValueError(f"No tensor is known as {key!r}.")

    return {new_key(key): value for key, value in state.items()}
