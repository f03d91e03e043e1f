"""Point out a category or a class that looks like a slip of the hand, such as "hills."."""

import re

import pandas as pd

from dgl_bayes_gsl.cli.table import Table
from dgl_bayes_gsl.data.spelling import folded

# A column with more distinct texts holds no categories.
_MOST_CATEGORIES = 200
# The usual spelling is at least so many times as common as a slip.
_RATIO = 10


def note_typos(table: Table) -> None:
    """They are not corrected, since "A-" is a grade beside "A"."""
    for name, values in table.cells.items():
        if pd.api.types.infer_dtype(values) != "string" or values.nunique() > _MOST_CATEGORIES:
            continue
        counts = values.value_counts()
        usual: dict[str, str] = {}
        for text, count in counts.items():
            bare = re.sub(r"^[\W_]+|[\W_]+$", "", folded(text))
            common = usual.setdefault(bare, text)
            is_other = bare[:1].isalpha() and folded(common) != folded(text)
            if is_other and _RATIO * count <= counts[common]:
                table.notes.append(
                    f"On line {(values == text).idxmax()}, {text!r} in the column {name!r} counts "
                    f"as another value than {common!r}."
                )
                break
