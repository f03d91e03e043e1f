"""Match keys as they are or, where that fails, as they were meant."""

import re
from typing import Any

import numpy as np
import pandas as pd

from dgl_bayes_gsl.data.spelling import folded, places_in, trimmed, unpadded, usual_spellings

_KEY_NAME = re.compile(r"(node[ _]?)?(id|key|index|idx)|node|unnamed: 0")


def rows_among(keys: pd.Index, named: pd.Index) -> np.ndarray:
    """The row of each key that is ``named``, or -1."""
    return places_in(keys.to_flat_index(), named, (trimmed, folded, unpadded))


def check_exact(keys: pd.Series | pd.Index, name: str) -> None:
    """Refuse floats so large that neighbouring keys have been rounded to the same one."""
    if keys.dtype.kind == "f":
        dtype = getattr(keys.dtype, "numpy_dtype", keys.dtype)
        sizes = np.abs(keys.to_numpy(float, na_value=np.nan))
        if count := (sizes >= 2.0 ** (np.finfo(dtype).nmant + 1)).sum():
            raise ValueError(
                f"{name} holds keys as floats, and {count} of them are too long for {dtype} to "
                'tell apart. Read them as text or as "Int64", which allows gaps.'
            )


def new_keys(named: pd.Series, keys: pd.Index) -> pd.Series:
    """One spelling of each key that is ``named`` and is not among the ``keys``.

    Letter case and leading zeros count only if some of the ``keys`` differ in nothing else.
    """
    named = named.dropna().infer_objects()
    if named.dtype.kind in "iuf" and keys.dtype.kind in "iuf":
        return named[~named.isin(keys)].drop_duplicates()
    spelled = {*map(unpadded, keys.tolist())}
    tidy = unpadded if len(spelled) == len(keys) else trimmed
    named = named[places_in(keys, pd.Index(named, tupleize_cols=False), (trimmed, tidy)) < 0]
    usual = dict.fromkeys(usual_spellings(named.astype(object), tidy).values())
    return pd.Series([key for key in usual if trimmed(key)], dtype=object)


def words_in(column: Any) -> list[str]:
    """Those of a name such as "user_a", "node1" or "SourceID", in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", str(column))]


def is_key_name(column: Any) -> bool:
    return bool(_KEY_NAME.fullmatch(folded(column)))


def may_name_keys(column: Any) -> bool:
    """Also for a name such as "customer_id", which may be a foreign key's."""
    return is_key_name(column) or words_in(column)[-1:] in (["id"], ["key"], ["uid"])
