"""An estimator as plain data and back, without pickle.

The names in ``_records`` and those classes' fields are the file's keys. Adding or renaming one
needs a migration, and the frozen files in the tests notice.
"""

import dataclasses
import datetime
import decimal
import uuid
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor, nn

from dgl_bayes_gsl.data import Embedding, FeatureScaler, Labelled, Positions
from dgl_bayes_gsl.data.labels import LabelEncoder
from dgl_bayes_gsl.data.notation import Notation
from dgl_bayes_gsl.data.schema import Schema
from dgl_bayes_gsl.depth.gnn import DepthGNN
from dgl_bayes_gsl.diagnostics.report import Estimate, Report
from dgl_bayes_gsl.ensemble.calibrated import CalibratedStack
from dgl_bayes_gsl.ensemble.conformal import Conformal
from dgl_bayes_gsl.ensemble.drift import Drift
from dgl_bayes_gsl.ensemble.ensemble import Ensemble, FittedMember
from dgl_bayes_gsl.ensemble.fallback import Fallback
from dgl_bayes_gsl.ensemble.members import MEMBERS
from dgl_bayes_gsl.ensemble.members.base import Bag
from dgl_bayes_gsl.ensemble.noise import LocalNoise
from dgl_bayes_gsl.ensemble.stack import Stack
from dgl_bayes_gsl.ensemble.trees import Trees
from dgl_bayes_gsl.features.block_table import BlockTable
from dgl_bayes_gsl.features.blocks import BlockOptions, KnownLabels
from dgl_bayes_gsl.features.columns import COLUMNS
from dgl_bayes_gsl.features.dense import DenseEncoder
from dgl_bayes_gsl.features.encoder import FeatureEncoder
from dgl_bayes_gsl.features.fitted_nodes import FittedNodes
from dgl_bayes_gsl.features.groups import Group
from dgl_bayes_gsl.features.profiles import Profile
from dgl_bayes_gsl.features.relations import RelationEncoder
from dgl_bayes_gsl.features.tables import TableEncoder
from dgl_bayes_gsl.gp.kernel import Kernel
from dgl_bayes_gsl.gp.model import GaussianProcess
from dgl_bayes_gsl.gp.posterior import Posterior
from dgl_bayes_gsl.io import archive, damage, migrations
from dgl_bayes_gsl.likelihoods import Checkable, Classes, Labels, WarpedValues
from dgl_bayes_gsl.nn.residual import ResidualSage
from dgl_bayes_gsl.randomness import seeded
from dgl_bayes_gsl.structure.lag import LAG
from dgl_bayes_gsl.training.stored import Stored

#: An estimator's fitted attributes, without their last underscore.
STATE = "schema", "label_encoder", "feature_encoder", "ensemble", "report"

_RECORDS: dict[str, Any] = {
    "bag": Bag,
    "block options": BlockOptions,
    "block table": BlockTable,
    "calibrated stack": CalibratedStack,
    "conformal": Conformal,
    "dense encoder": DenseEncoder,
    "drift": Drift,
    "ensemble": Ensemble,
    "estimate": Estimate,
    "fallback": Fallback,
    "feature encoder": FeatureEncoder,
    "fitted member": FittedMember,
    "fitted nodes": FittedNodes,
    "group": Group,
    "kernel": Kernel,
    "known labels": KnownLabels,
    "label encoder": LabelEncoder,
    "labels": Labelled,
    "local noise": LocalNoise,
    "notation": Notation,
    "posterior": Posterior,
    "process": GaussianProcess,
    "profile": Profile,
    "relation encoder": RelationEncoder,
    "report": Report,
    "schema": Schema,
    "stack": Stack,
    "table encoder": TableEncoder,
    "trees": Trees,
}
_LEARNERS: dict[str, Any] = {"LAG": LAG, "DepthGNN": DepthGNN}
_LIKELIHOODS: dict[str, Any] = {kind.name: kind for kind in (Classes, Labels, WarpedValues)}
# Each module, and its arguments as its state shows them.
_MODULES: dict[str, tuple[Any, Any]] = {
    "embedding": (Embedding, lambda state: (len(state["idf"]), len(state["centre"]))),
    "positions": (Positions, lambda state: state["coordinates"].shape[1:]),
    "scaler": (FeatureScaler, lambda state: state["scale"].shape),
    "residual": (ResidualSage, ResidualSage.sizes_of),
}
# Labels and keys that are no plain data: their class, to text, and back. Subclasses come first.
_TEXTS: dict[str, tuple[Any, Any, Any]] = {
    "time": (datetime.datetime, lambda time: time.isoformat(), pd.Timestamp),
    "date": (datetime.date, str, datetime.date.fromisoformat),
    "duration": (datetime.timedelta, lambda span: str(pd.Timedelta(span)), pd.Timedelta),
    "period": (pd.Period, lambda p: [str(p), p.freqstr], lambda parts: pd.Period(*parts)),
    "interval": (pd.Interval, lambda i: [i.left, i.right, i.closed], lambda p: pd.Interval(*p)),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "set": (frozenset, list, frozenset),
}


def write(
    path: archive.FilePath, kind: str, options: dict[str, Any], state: dict[str, Any]
) -> None:
    packed = ({name: pack(value) for name, value in part.items()} for part in (options, state))
    archive.write(path, kind, *packed)


def read(path: archive.FilePath, kind: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options and the state in a file of any format."""
    format, options, state = archive.read(path, kind)
    with damage.refusing(path):
        state = migrations.estimator(state, format)
        with seeded(0):  # A module draws its first weights.
            options = {name: unpack(value, format) for name, value in options.items()}
            return options, {name: unpack(state[name], format) for name in STATE}


def _records() -> dict[str, Any]:
    """A kind of model is named after the first member that has it."""
    models = {member.model: f"{name} model" for name, member in reversed(MEMBERS.items())}
    columns = {f"column of {name}": kind for name, kind in COLUMNS.items()}
    return _RECORDS | columns | {name: model for model, name in models.items()}


def pack(value: Any) -> Any:
    """What ``archive.write`` takes. Every dict in it has one entry, whose key names its kind."""
    if isinstance(value, str | int | float | Tensor | None) and not isinstance(value, np.generic):
        return value
    if isinstance(value, Stored):
        return {value._name: value._contents()}
    if isinstance(value, Checkable):
        return {value.name: [value.n_outputs, value.state_dict()]}
    if isinstance(value, nn.Module):
        (name,) = (name for name, (kind, _) in _MODULES.items() if kind is type(value))
        return {name: value.state_dict()}
    if hasattr(value, "_fields") or dataclasses.is_dataclass(value):
        for name in (name for name, kind in _records().items() if kind is type(value)):
            fields = getattr(value, "_fields", None) or [f.name for f in dataclasses.fields(value)]
            return {name: {field: pack(getattr(value, field)) for field in fields}}
    if isinstance(value, pd.Index):
        return {"index": pack([value.tolist(), list(value.names)])}
    if isinstance(value, dict):
        return {"pairs": pack(list(value.items()))}
    if isinstance(value, list | tuple):
        return [*map(pack, value)] if isinstance(value, list) else tuple(map(pack, value))
    return _pack_scalar(value)


def _pack_scalar(value: Any) -> Any:
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.Index([value])[0]
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str | int | float | Tensor | None):
        return value
    for name, (cls, to_text, _) in _TEXTS.items():
        if isinstance(value, cls):
            return {name: pack(to_text(value))}
    raise TypeError(
        f"{value!r} is a {type(value).__name__}, which cannot be saved. Name the labels, nodes "
        "and columns by numbers, texts, dates or tuples of them."
    )


def unpack(value: Any, format: int) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(unpack(item, format) for item in value)
    if not isinstance(value, dict):
        return value
    ((name, content),) = value.items()
    if name in _LEARNERS:
        return _LEARNERS[name]._from_contents(archive.Contents(format, *content), "the file")
    if name in _MODULES:
        cls, sizes_of = _MODULES[name]
        with damage.SizedFor(content):
            module = cls(*sizes_of(content)).float().eval()
        module.load_state_dict(content)
        return module
    if name in _LIKELIHOODS:
        with damage.SizedFor(content):
            likelihood = _LIKELIHOODS[name](damage.checked_count("n_outputs", content[0]))
        likelihood.load_state_dict(content[1])
        return likelihood
    if isinstance(content, dict):
        record = _records()[name](**{key: unpack(part, format) for key, part in content.items()})
        damage.check_counts(record)
        return record
    content = unpack(content, format)
    if name == "index":
        keys, names = content
        return pd.Index(keys, tupleize_cols=len(names) > 1).set_names(names)
    return dict(content) if name == "pairs" else _TEXTS[name][2](content)
