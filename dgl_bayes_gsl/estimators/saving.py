"""An estimator as plain data and back, without pickle.

The names in ``_RECORDS`` and those classes' fields are the file's keys. Adding or renaming one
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
from dgl_bayes_gsl.depth.gnn import DepthGNN
from dgl_bayes_gsl.estimators.columns import Column
from dgl_bayes_gsl.estimators.fitted import Fitted, Verdict
from dgl_bayes_gsl.estimators.labels import Coding
from dgl_bayes_gsl.estimators.members.forest import Forest
from dgl_bayes_gsl.estimators.members.learners import LearnerModel
from dgl_bayes_gsl.estimators.members.process import ProcessModel
from dgl_bayes_gsl.estimators.members.residual import ResidualModel
from dgl_bayes_gsl.estimators.reading import Layout
from dgl_bayes_gsl.estimators.report import Estimate, Report
from dgl_bayes_gsl.estimators.scene import Memory
from dgl_bayes_gsl.gp.kernel import Kernel
from dgl_bayes_gsl.gp.model import Process
from dgl_bayes_gsl.gp.posterior import Posterior
from dgl_bayes_gsl.gp.profile import Profile
from dgl_bayes_gsl.gp.views import ViewOptions
from dgl_bayes_gsl.io import migrations
from dgl_bayes_gsl.io.archive import Contents
from dgl_bayes_gsl.nn.residual import ResidualSage
from dgl_bayes_gsl.structure.lag import LAG
from dgl_bayes_gsl.training.pooling import Pool
from dgl_bayes_gsl.training.stored import Stored

_RECORDS: dict[str, Any] = {
    "coding": Coding,
    "column": Column,
    "estimate": Estimate,
    "fit": Fitted,
    "forest": Forest,
    "kernel": Kernel,
    "labels": Labelled,
    "layout": Layout,
    "learner member": LearnerModel,
    "memory": Memory,
    "pool": Pool,
    "posterior": Posterior,
    "process": Process,
    "process member": ProcessModel,
    "profile": Profile,
    "report": Report,
    "residual member": ResidualModel,
    "verdict": Verdict,
    "view options": ViewOptions,
}
_LEARNERS: dict[str, Any] = {"LAG": LAG, "DepthGNN": DepthGNN}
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
_NAMES = {cls: name for name, cls in _RECORDS.items()}
_NAMES |= {cls: name for name, (cls, _) in _MODULES.items()}


def pack(value: Any) -> Any:
    """What ``archive.write`` takes. Every dict in it has one entry, whose key names its kind."""
    if isinstance(value, Stored):
        return {value._name: value._contents()}
    if isinstance(value, nn.Module):
        return {_NAMES[type(value)]: value.state_dict()}
    if type(value) in _NAMES:
        fields = getattr(value, "_fields", None) or [f.name for f in dataclasses.fields(value)]
        return {_NAMES[type(value)]: {name: pack(getattr(value, name)) for name in fields}}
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
        return _LEARNERS[name]._from_contents(Contents(format, *content), "the file")
    if name in _MODULES:
        cls, sizes_of = _MODULES[name]
        module = cls(*sizes_of(content)).float().eval()
        module.load_state_dict(content)
        return module
    if name in _RECORDS:
        fields = migrations.record(name, content, format)
        return _RECORDS[name](**{key: unpack(part, format) for key, part in fields.items()})
    content = unpack(content, format)
    if name == "index":
        keys, names = content
        return pd.Index(keys, tupleize_cols=len(names) > 1).set_names(names)
    return dict(content) if name == "pairs" else _TEXTS[name][2](content)
