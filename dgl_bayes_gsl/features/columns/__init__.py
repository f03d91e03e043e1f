"""How each kind of column becomes numbers. A new kind takes a file and a line in ``COLUMNS``."""

from dgl_bayes_gsl.features.columns.base import Column
from dgl_bayes_gsl.features.columns.categories import Categories
from dgl_bayes_gsl.features.columns.lists import Lists
from dgl_bayes_gsl.features.columns.numbers import Numbers
from dgl_bayes_gsl.features.columns.text import Text

#: By their names in a saved file. A column is of the first kind that accepts it.
COLUMNS: dict[str, type[Column]] = {
    "numbers": Numbers,
    "lists": Lists,
    "text": Text,
    "categories": Categories,
}
