"""Format 2: an estimator had one table and one undirected graph, and held no constants.

Its views are today's blocks under the same names, so its records only need to be rearranged. They
are packed: each is a dict whose one key names its kind. A learner's file needs no change, since
``Options.earlier`` supplies what its recipe lacks.
"""

import math
from typing import Any

import torch
from torch import Tensor

Fields = dict[str, Any]

_BLOCK_OPTIONS = {
    "kinds": ["own", "neighbours", "positions", "labels"],
    "paths": [],
    "path_width": 64,
    "smoothing_hops": (1, 2, 4, 8, 16),
    "smoothed_directions": 128,
    "topics": ((0, 8), (0, 32), (2, 24), (4, 8), (4, 64), (8, 24)),
    "plain_topics": 32,
    "position_widths": (4, 16, 128),
    "label_hops": (1, 2, 4, 8),
    "label_folds": 3,
    "directed_hops": 6,
    "recent_rows": 10,
}
_SAME_GRAPH = {"same_nodes": 0.5, "same_edges": 0.5, "same_features": 0.9, "position_reach": 4}
_ANSWERS = {"n_draws": 32, "group_size": 2000, "picks_per_group": 200}
_LATER_IN_REPORT: Fields = {
    **{name: {"pairs": []} for name in ("scope_by_relation", "read_as")},
    **{name: {"pairs": []} for name in ("column_losses", "relation_losses")},
    **{name: [] for name in ("reliability", "confusion", "labels_to_check", "edges_to_check")},
    "left_out": [],
    "n_unused_labels": 0,
    **dict.fromkeys(["rare_class", "rare_share", "top_precision", "rare_coverage"]),
}
_EDGES = {
    "depth": "trusted",
    "trusted_process": "trusted",
    "process_no_graph": "none",
    "trees_no_graph": "none",
}


def estimator(state: Fields) -> Fields:
    layout, memory, coding, fit = (
        _fields(state[k]) for k in ("layout", "memory", "coding", "fitted")
    )
    known = _fields(fit["known"])
    if coding["values"] is not None:
        known = known | {"labels": coding["values"]}
    members = {
        name: {
            "fitted member": {
                "model": _model(name, models, layout, memory),
                "edges": _EDGES.get(name, "given"),
            }
        }
        for name, models in fit["models"]["pairs"]
    }
    ensemble = {
        "members": _pairs(members),
        "transductive": _calibrated(_fields(fit["verdict"]), coding),
        "inductive": _calibrated(_fields(fit["portable"]), coding),
        "known": {"labels": known},
        "held_out": fit["second_opinions"],
        "fallback": None,
        "held_out_scale": torch.ones(len(known["ids"]), 1),
    }
    schema = {
        "target": None,
        "time": None,
        "relations": [("nodes", "edges", "nodes")] if layout["has_graph"] else [],
        "key_columns": _pairs({"nodes": None}),
        "signed": [],
        "reads_own_weight": False,
        "reads_edge_columns": False,
        "is_weighted": layout["is_weighted"],
        "time_notations": _pairs({}),
        "ends": _pairs({}),
        "weight_names": _pairs({}),
        "unknown_nodes": "refuse",
        "left_out": [],
        "labels_by_key": None,
    }
    return {
        "schema": {"schema": schema},
        "label_encoder": _label_encoder(coding),
        "feature_encoder": _feature_encoder(layout, memory, known["ids"]),
        "ensemble": {"ensemble": ensemble | _ANSWERS},
        "report": {"report": _fields(state["report"]) | _LATER_IN_REPORT},
    }


def _label_encoder(coding: Fields) -> Fields:
    count, state = len(coding["names"]["index"][0]), {"scale": torch.ones(())}
    if coding["kind"] == "classification":
        state["confidence"] = torch.zeros(())
    if (values := coding["values"]) is not None:
        is_constant = (values == values[0]).all(dim=0)
        state = {"scale": torch.ones(count), "mean": coding["mean"], "spread": coding["spread"]}
        state["origin"] = torch.full((count,), math.nan)
        state["low"], state["high"] = (
            values[0].where(is_constant, end) for end in (-math.inf, math.inf)
        )
    kept = {name: coding[name] for name in ("names", "is_flat")}
    return {"label encoder": kept | {"likelihood": {coding["kind"]: [count, state]}}}


def _feature_encoder(layout: Fields, memory: Fields, labelled: Tensor) -> Fields:
    width, columns = layout["width"], layout["columns"]
    table = {
        "width": width,
        "columns": columns and [_column(_fields(column)) for column in columns],
        "profiles": _pairs({}),
        "decodes_bytes": False,
    }
    group = {
        "suffix": "",
        "columns": [_fields(column)["name"] for column in columns or []],
        "places": torch.arange(width),
        "ranked": [],
        "encoder": {"dense encoder": _fields(memory["profile"])},
    }
    nodes = {
        "keys": [len(memory["prints"]) if memory["keys"] is None else memory["keys"]],
        "labelled": labelled,
        "prints": memory["prints"][labelled],
        "edges": memory["edges"],
        "positions": memory["positions"],
        "is_sample": False,
    }
    encoder = {
        "tables": _pairs({"nodes": {"table encoder": table}}),
        "groups": _pairs({"nodes": [{"group": group}] if width else []}),
        "relations": _pairs({}),
        "nodes": {"fitted nodes": nodes | _SAME_GRAPH},
        "options": {"block options": _BLOCK_OPTIONS},
    }
    return {"feature encoder": encoder}


def _column(column: Fields) -> Fields:
    if column["kind"] == "category":
        kept = {name: column[name] for name in ("name", "categories")}
        return {"column of categories": kept | {"is_tidied": False, "n_merged": 0}}
    kept = {name: column[name] for name in ("name", "median", "marks_gaps")}
    unread = {"is_year": False, "notation": None, "n_strays": 0}
    return {"column of numbers": kept | {"quantity": column["kind"]} | unread}


def _calibrated(verdict: Fields, coding: Fields) -> Fields:
    labels = verdict["labels"]
    conformal = {
        "labels": labels
        if coding["values"] is None
        else coding["mean"] + coding["spread"] * labels,
        "outputs": verdict["outputs"],
        "scale": verdict["variance"].sqrt(),
        "importance": torch.ones(len(labels)),
        "caution": 1.0,
        "n_residuals": 128,
    }
    stack = {"stack": _fields(verdict["pool"])}
    return {
        "calibrated stack": {"stack": stack, "conformal": {"conformal": conformal}, "noise": None}
    }


def _model(name: str, models: list[Fields], layout: Fields, memory: Fields) -> Fields:
    if name == "residual":
        return {"bag": {"models": [{"residual model": _fields(model)} for model in models]}}
    fields = _fields(models[0])
    if name in ("lag", "depth"):
        constants = {"least_trust": 0.05} if name == "lag" else {}
        return {f"{name} model": fields | {"networks": []} | constants}
    if name.startswith("trees"):
        return _forest(fields, layout["has_graph"] and name == "trees", _fields(memory["profile"]))
    process = _fields(fields["process"]).copy()
    process["inductive"] = process.pop("portable")
    return {
        "process model": {
            "process": {"process": process},
            "average": fields["average"],
            "spread": fields["spread"],
            "labels": {"known labels": {part: fields[part] for part in ("ids", "targets")}},
            "caution": 0.5,
        }
    }


def _forest(fields: Fields, has_graph: bool, profile: Fields) -> Fields:
    embedding = profile["embedding"]
    width = len(profile["measured"]) + (
        min(32, len(_fields(embedding)["centre"])) if embedding else 0
    )
    widths = {"own features": width}
    if has_graph:
        widths |= {"mean features at 1": width, "mean features at 2": width, "degrees": 3}
    trees = {name: fields[name] for name in ("roots", "children", "column", "threshold", "values")}
    return {
        "trees model": {
            "table": {"block table": {"widths": _pairs(widths), "labels": None}},
            "trees": {"trees": trees | {"outputs": torch.zeros_like(trees["roots"])}},
            "average": fields["average"],
            "doubt": fields["doubt"],
        }
    }


def _fields(record: Fields) -> Fields:
    (fields,) = record.values()
    return fields


def _pairs(entries: dict[Any, Any]) -> Fields:
    return {"pairs": list(entries.items())}
