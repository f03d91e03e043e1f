"""Read the column to predict, and tell classes from values."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from dgl_bayes_gsl.cli.messages import listed
from dgl_bayes_gsl.cli.request import Request
from dgl_bayes_gsl.data.cells import as_texts, is_categorical, is_missing, quantity_in, read_numbers
from dgl_bayes_gsl.data.label_spellings import with_one_spelling
from dgl_bayes_gsl.data.notation import Notation
from dgl_bayes_gsl.data.spelling import PLACEHOLDERS, folded
from dgl_bayes_gsl.diagnostics.phrases import counted

# More distinct whole numbers than these are values.
_FEW_NUMBERS = 20


class Target(NamedTuple):
    """The ``labels`` as text or as floats, with NaN where unknown, and what to say about them."""

    labels: pd.Series
    are_values: bool
    sentences: list[str]


def read_target(cells: pd.Series, source: str, request: Request) -> Target:
    """``cells`` has the line numbers as its index."""
    if not cells.map(pd.api.types.is_hashable).all():
        raise ValueError(f"{source}'s column {cells.name!r} holds lists, and not one label a row.")
    texts = as_texts(cells).map(folded)
    cells = cells.mask(is_missing(cells) | texts.isin([*map(folded, request.missing)]))
    if cells.isna().all():
        raise ValueError(f"{source}'s column {cells.name!r} is empty, so there are no labels.")
    is_word = texts.isin(PLACEHOLDERS) & cells.notna()
    are_numbers = quantity_in(cells) == "number"
    if request.task == "values" or (request.task is None and are_numbers):
        numbers = _numbers(cells.mask(is_word), source, request.decimal)
        known = numbers.dropna()
        are_few = known.nunique() <= min(_FEW_NUMBERS, len(known) / 2) and not (known % 1).any()
        if request.task == "values" or not are_few:
            return _values(numbers, cells[is_word], request)
    return _classes(cells, are_numbers, request)


def _values(numbers: pd.Series, words: pd.Series, request: Request) -> Target:
    sentences = [
        f"Predicting {numbers.name!r} as values, from {counted(numbers.count(), 'label')} between "
        f"{numbers.min():.10g} and {numbers.max():.10g}."
        + " Pass --task classes if they are classes."
        * (request.task is None)
    ]
    if len(words):
        sentences.append(
            f"Words such as {words.iloc[0]!r} count as unknown, in {counted(len(words), 'row')}."
        )
    return Target(numbers, True, sentences)


def _classes(cells: pd.Series, are_numbers: bool, request: Request) -> Target:
    labels = as_texts(cells).mask(cells.isna())
    # If its spellings are doubtful, the fit refuses them unless the classes are declared.
    with suppress(ValueError):
        if not is_categorical(cells):
            labels = with_one_spelling(labels.to_frame()).iloc[:, 0].set_axis(cells.index)
    counts = labels.value_counts()
    may_be_values = are_numbers and len(counts) > 2 and request.task is None
    sentences = [
        f"Predicting {cells.name!r} as classes, from {counted(counts.sum(), 'label')}: "
        f"{listed([f'{name!r} ({count:,})' for name, count in counts.items()])}."
        + " Pass --task values if they are amounts."
        * may_be_values
    ]
    if request.task is None and not labels.hasnans:
        sentences += [
            f"{name!r} counts as a class. Pass --missing {name} if it means unknown."
            for name in counts.index
            if folded(name) in PLACEHOLDERS
        ]
    is_declared = request.task or is_categorical(cells)
    return Target(labels.astype("category") if is_declared else labels, False, sentences)


def _numbers(cells: pd.Series, source: str, decimal: str | None) -> pd.Series:
    """A stray word is refused, since a label is too dear to lose unnoticed."""
    known = cells.dropna()
    if known.empty or quantity_in(known.astype(object)) not in ("number", None):
        raise ValueError(f"{source}'s column {cells.name!r} holds no numbers to predict.")
    texts = known[[isinstance(cell, str) for cell in known]].astype(object)
    if len(texts):
        _check_texts(texts, source, decimal)
    numbers = read_numbers(cells, "number", source, Notation(decimal))[0]
    return pd.Series(numbers, cells.index, name=cells.name)


def _check_texts(texts: pd.Series, source: str, decimal: str | None) -> None:
    def read(mark: str | None) -> np.ndarray:
        return Notation(mark).read(texts, "number", f"{source}'s column {texts.name!r}")[0]

    def refuse(wrong: pd.Series, fault: str) -> None:
        if len(wrong):
            raise ValueError(
                f"{source}, line {wrong.index[0]}: the column {texts.name!r} holds "
                f"{wrong.iloc[0]!r}, which {fault}"
            )

    numbers = read(decimal)
    refuse(texts[np.isnan(numbers)], "is no number. Correct it, or name it with --missing.")
    try:
        with_point, with_comma = read("."), read(",")
    except ValueError:  # Some number shows the mark.
        return
    # "1.234" alone is a fraction, unless the other numbers suggest that it is not.
    is_open = (with_point != with_comma) & (texts.str.contains(",") | (numbers != with_point))
    if decimal is None:
        refuse(texts[is_open], "can be read in two ways. Pass --decimal . or --decimal ,")
