"""What an estimator does with Dask tables. It is imported only when it gets some."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

import pandas as pd
from dask.base import get_scheduler, tokenize

from dgl_bayes_gsl.data.frames import dask_tables_in, is_dask
from dgl_bayes_gsl.data.labelled_nodes import Labelling
from dgl_bayes_gsl.data.schema import Schema
from dgl_bayes_gsl.ensemble.ensemble import Predictions
from dgl_bayes_gsl.ensemble.members import Member
from dgl_bayes_gsl.ensemble.problem import Problem
from dgl_bayes_gsl.partitioned.features import PartitionedFeatures
from dgl_bayes_gsl.partitioned.parts import Parts, leaves, with_leaves
from dgl_bayes_gsl.partitioned.predictions import PartitionedPredictions
from dgl_bayes_gsl.partitioned.sampling import sampled_problem
from dgl_bayes_gsl.partitioned.source import Source
from dgl_bayes_gsl.partitioned.tables import Table
from dgl_bayes_gsl.partitioned.taken import Sample

#: What needs the whole graph in one process refuses Dask tables with more rows than this in all.
MAX_COLLECTED_ROWS = 10_000_000


def read_problem(
    schema: Schema,
    inputs: tuple[Any, Any, Any],
    given: Labelling,
    members: dict[str, Member] | None,
    seed: int,
) -> tuple[Problem, Callable[[Predictions], Any]]:
    """The problem, and how its ensemble can predict the same tables without reading them again."""
    for name, member in (members or {}).items():
        if member.needs_whole_graph:
            raise ValueError(
                f"The member {name!r} needs the whole graph in one process, so it cannot be fitted "
                "on Dask tables. Leave it out, or pass the tables' compute()."
            )
    source = Source.open(schema, *inputs, given.labels)
    problem = sampled_problem(source, given, seed)
    parts = problem.label_encoder, cast(Sample, problem.features).source, source.target

    def remember(on_sample: Predictions) -> Any:
        return signature(inputs), partial(PartitionedPredictions, on_sample.ensemble, *parts)

    return problem, remember


def read_predictions(model: Any, inputs: tuple[Any, Any, Any]) -> PartitionedPredictions:
    """Without a table, the edges do not show the fitted nodes that have none."""
    encoder, feat = model.feature_encoder_, model.schema_.target_in(inputs[1])
    for known in (encoder.nodes.keys[0], None):
        source = Source.open(model.schema_, *inputs, known)
        features = PartitionedFeatures.read(encoder, source)
        if feat is not None or features.origins is not None:
            break
    return PartitionedPredictions(model.ensemble_, model.label_encoder_, features, source.target)


def signature(inputs: tuple[Any, Any, Any]) -> Any:
    """Equal for the same tables on the same cluster."""
    return tokenize(*inputs), get_scheduler()


def collected(
    arguments: Sequence[Any], what: str, advice: str
) -> tuple[list[Any], dict[int, Table]]:
    """``arguments`` with their Dask tables in memory, and each of those by its ``id``."""
    given = dask_tables_in(*arguments)
    count = sum(map(len, dask_tables_in(*arguments[:2])))
    if count > MAX_COLLECTED_ROWS:
        raise ValueError(
            f"{what} needs the whole graph in one process, but the Dask tables have {count:,} "
            f"rows, and the limit for that is {MAX_COLLECTED_ROWS:,}. {advice}"
        )
    tables = dict(zip(map(id, given), Table.together(given), strict=True))

    def in_memory(value: Any) -> Any:
        if isinstance(value, Mapping) and dask_tables_in(value):
            return {key: in_memory(part) for key, part in value.items()}
        return tables[id(value)].collected() if is_dask(value) else value

    return [*map(in_memory, arguments)], tables


def like_table(result: Any, table: Table | None) -> Any:
    """Results that were computed in memory as Dask tables, in the partitions of any ``table``."""
    found = []
    for part in leaves(pd.Series | pd.DataFrame, result):
        own = Table.of(part) if table is None else table
        if len(added := part.iloc[len(own) :]):
            own = own.plus(Table.of(added))
        found.append(own.like(Parts.of([part]), [len(part)], part))
    return with_leaves(pd.Series | pd.DataFrame, result, found)
