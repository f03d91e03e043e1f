"""Free text in any language, as counts of its words or of its runs of characters."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer

from dgl_bayes_gsl.data.cells import as_texts, is_missing
from dgl_bayes_gsl.data.spelling import folded
from dgl_bayes_gsl.features.columns.base import FEW_TERMS, Column, recurring

# A column is text if two of these hold: it has many values; they are long; and more than this
# share of its cells occur only once, and so could be no category.
_SINGLE_SHARE = 0.1
# From so many words a cell on, words say more than runs of characters.
_LONG_TEXT = 6
# Unlike \w, this keeps the vowel signs of Indic scripts in their words.
_WORD = r"[^\s!-/:-@\[-`{-~\u2000-\u206f\u3000-\u303f\u060c\u0964]+"
# Scripts that write no spaces: Thai to Myanmar, Khmer, kana and Han.
_UNSPACED = r"[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]+"


@dataclass(frozen=True)
class Text(Column):
    """The logarithm of one plus each term's count.

    Attributes:
        terms: Those that recur among the fit's texts.
        by_words: Whether a term is a word, and not a run of 2 to 4 characters.
    """

    terms: list[str]
    by_words: bool

    @classmethod
    def fit(cls, values: pd.Series, table: str) -> Self | None:
        present = values[~is_missing(values)]
        if pd.api.types.infer_dtype(present) != "string" or present.empty:
            return None
        counts = present.value_counts().groupby(folded).sum()
        by_words = bool(np.median([len(_words(text)) for text in counts.index]) >= _LONG_TEXT)
        is_varied = (counts == 1).sum() > _SINGLE_SHARE * len(present)
        is_many = len(counts) > FEW_TERMS
        if sum(map(bool, (is_varied, is_many, by_words))) < 2:
            return None
        split = _splitter(by_words)
        terms = recurring(term for cell in present for term in set(split(cell)))
        return cls(values.name, terms, by_words) if terms else None

    def encode(self, values: pd.Series, table: str) -> Any:
        places, distinct = pd.factorize(as_texts(values))
        counter = CountVectorizer(analyzer=_splitter(self.by_words), vocabulary=self.terms)
        return counter.transform(distinct).astype(np.float32).log1p()[places]

    @property
    def width(self) -> int:
        return len(self.terms)

    @property
    def is_wide(self) -> bool:
        return True


def _splitter(by_words: bool) -> Callable[[str], list[str]]:
    if by_words:
        return _words
    # Capitals tell names from other words, which matters where a cell is one or two of them.
    runs = CountVectorizer(analyzer="char_wb", ngram_range=(2, 4), lowercase=False).build_analyzer()
    return lambda text: runs(unicodedata.normalize("NFKC", text))


def _words(text: str) -> list[str]:
    """Where a script has no spaces, each character and each pair of characters is a word."""
    text = unicodedata.normalize("NFKC", text).casefold()
    runs = re.findall(_UNSPACED, text)
    pieces = [run[i : i + n] for run in runs for n in (1, 2) for i in range(len(run) - n + 1)]
    return re.findall(_WORD, re.sub(_UNSPACED, " ", text)) + pieces
