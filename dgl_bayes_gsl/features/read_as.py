"""How a fit read each column, in words for the report."""

from typing import Any

from dgl_bayes_gsl.data.schema import Schema
from dgl_bayes_gsl.features.encoder import FeatureEncoder


def read_as(schema: Schema, encoder: FeatureEncoder) -> dict[Any, str]:
    """A column of the predicted table goes by its name, and any other by a pair."""
    found: dict[Any, dict[Any, str]] = {}
    for name, key in (schema.key_columns or {}).items():
        found[name] = {} if key is None else {key: "keys"}
    target = next(iter(encoder.tables))
    found[target] |= dict.fromkeys(schema.left_out, "left out, as it gives the labels away")
    for relation, ends in (schema.ends or {}).items():
        found[relation] = dict(zip(ends, ("sources of edges", "targets of edges"), strict=True))
    of_relations = {key: relation.columns for key, relation in encoder.relations.items()}
    for key, table in (encoder.tables | of_relations).items():
        found.setdefault(key, {}).update({c.name: c.read_as for c in table.columns or []})
    return {
        column if key == target else (key if schema.target else "edges", column): phrase
        for key, phrases in found.items()
        for column, phrase in phrases.items()
    }
