"""Labels that come as text: classes that are spelled in several ways, and numbers."""

import pandas as pd

from dgl_bayes_gsl.data.cells import decoded, quantity_in, read_numbers
from dgl_bayes_gsl.data.spelling import PLACEHOLDERS, folded, trimmed, usual_spellings

# "NA", "none" and "nil" are too often classes.
_NO_CLASS = PLACEHOLDERS - {"na", "none", "nil", "-", "."} | {"unlabelled", "unlabeled"}


def with_one_spelling(table: pd.DataFrame) -> pd.DataFrame:
    """A column of classes, each spelled as it most often is."""
    labels = table.iloc[:, 0]
    if table.shape[1] > 1 or labels.dtype.kind != "O":
        return table
    usual = usual_spellings(labels, folded)
    others = {label: name for label, name in usual.items() if label is not name}
    recased = [label for label, name in others.items() if trimmed(label) != trimmed(name)]
    if recased and all(len(trimmed(label)) <= 2 for label in recased):  # As genotypes are.
        raise ValueError(
            f"labels holds {recased[0]!r} in {(labels == recased[0]).sum()} rows, beside "
            f"{usual[recased[0]]!r}. Spell them alike if they are one class, and pass "
            'labels.astype("category") if they are two.'
        )
    spelled = [others.get(label, label) for label in labels] if others else labels
    return pd.Series(spelled, dtype=object).to_frame(table.columns[0])


def check_no_placeholder(table: pd.DataFrame) -> None:
    """Refuse a word such as "unknown" among classes that came without a mask."""
    for label, count in table.iloc[:, 0].value_counts().items():
        if isinstance(label, str) and folded(label) in _NO_CLASS:
            raise ValueError(
                f"labels holds {label!r} in {count} rows, which could be a class or stand for no "
                "label. Use NaN for no label, or pass a train_mask."
            )


def without_placeholders(table: pd.DataFrame, classes: pd.Index) -> pd.DataFrame:
    """With NA for such words, unless they are among the ``classes``."""
    words = _NO_CLASS - {*map(folded, classes.tolist())}
    found = pd.unique(table.to_numpy(object).ravel())
    return table.mask(table.isin([x for x in found if isinstance(x, str) and folded(x) in words]))


def with_numbers_read(table: pd.DataFrame) -> pd.DataFrame:
    """Targets that are written as text as numbers, with NA for stray words."""
    table = table.copy()
    for place in [place for place, dtype in enumerate(table.dtypes) if dtype.kind == "O"]:
        values = decoded(table.iloc[:, place])
        if quantity_in(values) == "number":
            table.isetitem(place, read_numbers(values, "number", "targets")[0])
    return table
