"""Format 1: keys that were attribute paths, no constants, and digests in place of arguments."""

import ast
import hashlib
from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Scaling
from dgl_bayes_gsl.data.known_rows import digest_of
from dgl_bayes_gsl.io import names, recipe

_LAG_OPTIONS = {
    "symmetric": True,
    "metric": "cosine",
    "dropout": 0.5,
    "residual": False,
    "layer_norm": False,
    "objective": "evidence",
    "hessian_structure": "diag",
    "backend_kwargs": None,
    "likelihood": "classification",
    "restart": 0.1,
    "own_scale": 0.6,
    "median_slope": 0.2,
    "max_added_degree": 20,
    "embedding_width": 128,
    "residue": 1e-5,
    "cooling": 0.18,
    "is_guided": False,
    "scales_for_gcn": False,
    "embeds_for_any_metric": True,
}
_OPTIONS: dict[str, dict[str, Any]] = {
    "scored": _LAG_OPTIONS | {"candidates": 10, "hidden": 32, "hops": 4, "prior_precision": 0.1},
    "binary": _LAG_OPTIONS | {"candidates": 5, "hidden": 64, "k": 3, "prior_precision": 1.0},
    "DepthGNN": {
        "truncation": 10,
        "hop": "diffusion",
        "hidden": 64,
        "alpha": 2.0,
        "beta": 1.0,
        "temperature": 0.1,
        "kernel": "rbf",
        "n_samples": 32,
        "prior_precision": 0.3,
        "dropout": 0.7,
        "feature_noise": True,
        "beta_process": True,
        "skip": True,
        "multilabel": None,
        "pace": 10.0,
        "min_concentration": 0.05,
        "max_concentration": 1e5,
        "max_gamma": 0.3,
        "max_degree": 4.0,
        "min_spread": 0.1,
        "kernel_floor": 1e-6,
        "weighs_by_median": False,
        "is_guided": False,
    },
}
_SETTINGS: dict[str, dict[str, Any]] = {
    "scored": {
        "epochs": 150,
        "lr": 0.02,
        "weight_decay": None,
        "consistency": 2.0,
        "steps": 1,
        "edge_lr": 0.2,
        "edge_momentum": 0.0,
        "edge_decay": 0.0,
        "keep": "last",
        "calibrate": True,
    },
    "binary": {
        "epochs": 200,
        "lr": 0.01,
        "weight_decay": 5e-4,
        "consistency": 0.0,
        "steps": 10,
        "edge_lr": 1.0,
        "edge_momentum": 0.9,
        "edge_decay": 5e-4,
        "keep": "objective",
        "calibrate": False,
    },
    "DepthGNN": {"epochs": 300, "lr": 0.01, "n_particles": 1, "consistency": 1.0, "val_every": 1},
}
_BUILT_IN_SCORED_PATHS = {
    "gnn.first_weight": "gnn.encoder.weight",
    "gnn.first_bias": "gnn.encoder.bias",
    "gnn.spread_weight": "gnn.heads.spread",
    "gnn.own_weight": "gnn.heads.own",
    "gnn.last_bias": "gnn.heads.bias",
}
_PATHS = {
    "logit_scale": "likelihood.scale",
    "program.logit_scale": "likelihood.scale",
    "program.*": "*",
    "*": "*",
}
_OWN_PATHS = {"gnn": "gnn.", "scorer": "structure.scorer."}


def state_dict(learner: str, state: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """Whatever was left at its default then gets that value again."""
    if not {"logit_scale", "program.logit_scale"} & state.keys():
        return state  # It is part of a state_dict, or of none of ours.
    kind, state = arguments.get("edges", learner), dict(state)
    defaults = _defaults(kind, arguments.get("hessian_structure"))
    if kind == "DepthGNN":
        is_multilabel = state.pop("program.multilabel", False)
        defaults["likelihood"] = "multilabel" if is_multilabel else "classification"
    if kind == "scored":
        defaults["edges"] = kind
    is_built_in = kind == "scored" and not arguments.get("gnn")
    state = names.renamed(state, _BUILT_IN_SCORED_PATHS | _PATHS if is_built_in else _PATHS)
    for prefix in ("scaler.", "structure.scaler."):
        if f"{prefix}shift" in state:
            state |= {
                prefix + name: part for name, part in _scaling(state, prefix)._asdict().items()
            }
    if defaults["likelihood"] == "classification":
        state["likelihood.confidence"] = torch.zeros_like(state["likelihood.scale"])
    state["known_rows.digest"] = digest_of(torch.zeros(0))
    return state | {"recipe": recipe.to_tensor(defaults)}


def model(
    learner: str, options: dict[str, Any], state: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    if options.get("kernel") == "function":
        options["kernel"] = "own"
    if isinstance(listed := options.get("candidates"), dict):
        options["candidates"] = dict(zip(("src", "dst"), listed.pop("ends"), strict=True)) | listed
    defaults = _defaults(options.get("edges", learner), options.get("hessian_structure"))
    chosen = {name: value for name, value in options.items() if value != defaults.get(name, 0)}
    return chosen, _named(learner, state, options)


def checkpoint(
    learner: str, digests: dict[str, str], state: dict[str, Any], call: Any, now: dict[str, str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The digest of a number or a string was its ``repr``. Others can only be compared."""
    arguments = call.arguments | {"calibrate": True}  # DepthGNN's default, which it left out.
    for name in digests.keys() & arguments.keys():
        arguments[name] = _value(name, digests[name], arguments[name])
    kind = arguments.get("edges", learner)
    defaults = _defaults(kind, arguments.get("hessian_structure")) | _SETTINGS[kind]
    epochs = arguments["epochs"] = int(arguments["epochs"])
    every = min(3, epochs // 30) if kind == "scored" else min(20, epochs // 10)
    defaults["update_every"], defaults["burn_in"] = max(1, every), min(10, epochs // 10)
    defaults["cut_off"] = round(epochs * (0.8 if kind == "scored" else 1))
    chosen = [n for n in arguments if n in digests and arguments[n] != defaults.get(n, 0)]

    expected = _data_digests(learner, call, state["module"])
    for name in ("gnn", "scorer"):
        if learner == "LAG" and (name in digests) != bool(call.arguments[name]):
            chosen, arguments[name] = [*chosen, name], name in digests
    same = {name for name, digest in expected.items() if digests[name] == digest}
    if not same >= expected.keys() & {"sampler", "sampler or batch_size"}:
        chosen, arguments["sampler"] = [*chosen, "sampler"], "another"
    data = {name: digest for name, digest in now.items() if name in same or name not in expected}

    if same >= now.keys() & expected.keys() and kind == call.arguments.get("edges", learner):
        state["module"] = _named(learner, state["module"], arguments)
        for name in ("kept", "earlier"):
            state[name] = state[name][0], _named(learner, state[name][1], arguments)
    data["sample_weight or class_weight"] = hashlib.sha256().hexdigest()  # That of none.
    run = state["run"]
    run["best"] = run.pop("best_merit" if learner == "LAG" else "threshold")
    state["is_finished"] = len(state["history"]) == epochs
    return {"arguments": arguments, "chosen": chosen, "data": data}, state


def _defaults(kind: str, hessian_structure: str | None) -> dict[str, Any]:
    if kind == "DepthGNN":
        return dict(_OPTIONS[kind])
    uses_probes = kind == "scored" and hessian_structure == "diag"
    return _OPTIONS[kind] | {"backend": "GraphProbes" if uses_probes else "GraphGGN"}


def _scaling(state: dict[str, Any], prefix: str) -> Scaling:
    """It drew no outlier in."""
    shift, scale = state[f"{prefix}shift"], state[f"{prefix}scale"]
    endless = torch.full_like(scale, torch.inf)
    return Scaling(shift, torch.zeros_like(shift), scale, endless, endless[0].clone())


def _named(learner: str, state: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    own = tuple(path for name, path in _OWN_PATHS.items() if arguments.get(name))
    return names.to_names(state_dict(learner, state, arguments), own)


def _value(name: str, digest: str, present: Any) -> Any:
    """The argument behind ``digest``, which is the ``present`` one if it has that digest."""
    if name in ("gnn", "scorer", "sampler") or digest == _digest(present):
        return present
    if isinstance(present, dict) and "code" in present:
        return present if digest in (present["code"], "'own'") else digest
    if isinstance(present, dict) and "edges" in present:
        return present if len(digest) == 64 else digest
    try:
        value = ast.literal_eval(digest)
    except (ValueError, SyntaxError):
        return digest
    # Counts and flags were written as floats.
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _data_digests(learner: str, call: Any, module: dict[str, Any]) -> dict[str, str]:
    """As they were taken, of data that had been prepared."""
    arguments, data = call.arguments, call.data
    (src, dst, weight, parts), feat = data["graph or edge_weight"] or [None] * 4, data["feat"]
    feat = feat.to(module["logit_scale" if learner == "LAG" else "program.logit_scale"].dtype)
    sampler = arguments["sampler"]
    if sampler is not None:
        sampler = _Verbatim(sampler["kind"]), sampler["fanouts"], sampler["replace"]
    labelled = [part and (part[0], part[1]) for part in data["labels or masks"]]
    if learner == "LAG":
        edges = None if src is None else (src, dst, weight / weight.median(), len(feat))
        facts = {"graph or edge_weight": (edges, parts), "feat": feat, "sampler": sampler}
    else:
        scaling = Scaling(*(part.to(feat.device) for part in _scaling(module, "scaler.")))
        weight = torch.ones_like(weight) if arguments["kernel"] == "edge_weight" else weight
        fits = len(scaling.scale) == feat.shape[1]
        labelled = [p and (p[0], p[1].float() if p[1].ndim == 2 else p[1]) for p in labelled]
        facts = {
            "graph or edge_weight": (src, dst, weight, len(feat)),
            "feat": fits and (scaling.apply(feat), (scaling.shift, scaling.scale)),
            "sampler or batch_size": sampler and (sampler, arguments["batch_size"] or 1024),
        }
    return {name: _digest(value) for name, value in (facts | {"labels or masks": labelled}).items()}


class _Verbatim(str):
    """The name of a class, which stood for itself."""


def _digest(value: Any) -> str:
    if isinstance(value, _Verbatim):
        return str(value)
    if isinstance(value, Tensor) and value.is_sparse_csr:
        value = value.crow_indices(), value.col_indices(), value.values(), value.shape
    if isinstance(value, Tensor):
        raw = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
        return f"{value.dtype}{tuple(value.shape)} {hashlib.sha256(raw.data).hexdigest()}"
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return hashlib.sha256(repr([_digest(item) for item in value]).encode()).hexdigest()
    return repr(float(value) if isinstance(value, int | float) else value)
