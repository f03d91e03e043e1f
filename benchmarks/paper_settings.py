"""The LAG paper's settings (its tables 2 and 3, and its authors' repository) and its figures."""

from typing import Any

GRAPHS = ("cora", "citeseer", "cornell", "texas", "wisconsin")
WEBKB = GRAPHS[2:]
STARTS = ("given", "knn")

_COLUMNS = ("epochs", "burn_in", "cut_off", "update_every", "weight_decay", "lr", "edge_lr")
_FIT = {
    ("given", "cora"): (200, 50, 150, 20, 5e-5, 0.001, 0.8),
    ("given", "citeseer"): (100, 50, 100, 10, 5e-5, 0.001, 1.5),
    ("given", "cornell"): (1000, 10, 900, 20, 5e-4, 0.01, 10),
    ("given", "texas"): (400, 10, 350, 20, 5e-4, 0.03, 10),
    ("given", "wisconsin"): (400, 10, 400, 20, 5e-4, 0.02, 10),
    ("knn", "cora"): (200, 20, 1000, 10, 5e-5, 0.001, 0.8),
    ("knn", "citeseer"): (400, 50, 350, 10, 5e-5, 0.001, 1.0),
    ("knn", "cornell"): (1000, 10, 900, 20, 5e-4, 0.01, 10),
    ("knn", "texas"): (400, 10, 350, 20, 5e-4, 0.03, 10),
    ("knn", "wisconsin"): (600, 10, 500, 20, 5e-4, 0.005, 10),
}

_CANDIDATES = {
    ("given", "cora"): 2,
    ("given", "citeseer"): 2,
    ("knn", "cora"): 10,
    ("knn", "citeseer"): 4,
}

# The paper does not say how it scales features. Unit length was chosen here on validation labels.
UNIT_LENGTH_FEATURES = {("knn", "citeseer")}

PUBLISHED_LAG = {"given": (88.4, 74.9, 68.9, 71.1, 75.5), "knn": (75.5, 72.7, 74.0, 80.7, 83.2)}


def model_options(start: str, name: str) -> dict[str, Any]:
    is_webkb = name in WEBKB
    return {
        "edges": "binary",
        "candidates": "all" if is_webkb else _CANDIDATES[start, name],
        "symmetric": (start, name) != ("knn", "cora"),
        "metric": "euclidean" if (start, name) == ("knn", "cora") else "cosine",
        "hidden": 128 if name in ("texas", "wisconsin") else 64,
        "residual": is_webkb,
        "layer_norm": is_webkb,
    }


def make_model(start: str, name: str, in_feats: int, n_classes: int, **changes: Any) -> Any:
    from dgl_bayes_gsl import LAG  # A comparison of versions decides where this comes from.

    model = LAG(in_feats, n_classes, **model_options(start, name) | changes)
    model.structure.scaler = None  # The paper's settings are for the features as they come.
    return model


def fit_options(start: str, name: str, share_of_pairs: float = 1.0) -> dict[str, Any]:
    """For candidates that are this share of all pairs."""
    # The paper prints no decay. On WebKB ours was chosen on validation: docs/benchmarks.md.
    edge_decay = 5e-2 if name in WEBKB else 5e-4
    shared = {"steps": 10, "edge_momentum": 0.9, "edge_decay": edge_decay}
    shared |= {"calibrate": False, "progress": False}
    options = dict(zip(_COLUMNS, _FIT[start, name], strict=True)) | shared
    # The paper's γ is the length of a step over all pairs. This keeps its size for one pair.
    return options | {"edge_lr": options["edge_lr"] * share_of_pairs**0.5}
