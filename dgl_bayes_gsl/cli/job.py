"""Read the files, fit or load a model, predict, and write the results."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import click
import pandas as pd

from dgl_bayes_gsl.cli import results, saved
from dgl_bayes_gsl.cli.decimals import settle_decimals
from dgl_bayes_gsl.cli.files import read_tables
from dgl_bayes_gsl.cli.folders import tables_in
from dgl_bayes_gsl.cli.links import find_plan
from dgl_bayes_gsl.cli.plan import Plan
from dgl_bayes_gsl.cli.request import Request
from dgl_bayes_gsl.cli.table import Table, columns_named
from dgl_bayes_gsl.cli.target import read_target
from dgl_bayes_gsl.cli.typos import note_typos
from dgl_bayes_gsl.data.frames import import_with_dask
from dgl_bayes_gsl.data.graph_data import EDGES, NODES
from dgl_bayes_gsl.data.nodes import ByKey
from dgl_bayes_gsl.diagnostics.phrases import counted
from dgl_bayes_gsl.estimators.classifier import NodeClassifier
from dgl_bayes_gsl.estimators.options import checked_members
from dgl_bayes_gsl.estimators.regressor import NodeRegressor
from dgl_bayes_gsl.io.atomic import replacing

_SHOWN_ROWS = 5


class Outcome(NamedTuple):
    """A model, its table of predictions in ``parts``, and the rows of it that have a label."""

    model: saved.Model
    parts: Callable[[], Iterator[pd.DataFrame]]
    labelled: pd.Index
    n_rows: int


def run(request: Request) -> None:
    checked_members(request.members or None, are_values=False)
    request = replace(request, files=tuple(p for given in request.files for p in tables_in(given)))
    if request.scheduler is None and not any(path.is_dir() for path in request.files):
        return _run(read_tables(request), request)
    if request.decimal:
        raise ValueError("--decimal cannot go with Dask. Store the numbers as numbers.")
    on_dask = _on_dask()
    with on_dask.cluster(request.scheduler):
        on_dask.sampled(tables := read_tables(request, on_dask.read_parquet))
        return _run(tables, request)


def _run(tables: list[Table], request: Request) -> None:
    for name in request.ignore:
        for table, column in columns_named(name, tables, "--ignore"):
            del table.cells[column]
    for table in tables:
        note_typos(table)
    outcome = _with_saved(tables, request) if request.model else _with_new_model(tables, request)
    _write(outcome, request)  # First, so that a closed pipe cannot lose the fit.
    _show(outcome, request)


def _with_new_model(tables: list[Table], request: Request) -> Outcome:
    (table, column), *rivals = columns_named(request.label or "", tables, "--label")
    if rivals and table is not tables[0]:
        raise ValueError(
            f"{table.source} and {rivals[0][0].source} both have the column {column!r}. Name the "
            f"one to predict, as in --label {table.name}.{column}."
        )
    cells, is_sample = table.cells.pop(column), table.whole is not None
    cells = _on_dask().labels_in(table, column) if is_sample else cells
    target = read_target(cells, table.source, request)
    plan = find_plan([table, *(other for other in tables if other is not table)], request)
    unknown_nodes = request.unknown_nodes or "refuse"
    graph, feat = _arguments(plan, tables, request, unknown_nodes)
    click.echo("\n".join(target.sentences))

    keys = _on_dask().keys_at(plan, cells.index) if is_sample else feat[plan.target].index
    labels, rows = (
        target.labels.set_axis(keys),
        cells.index - 1 if is_sample else pd.RangeIndex(len(keys)),
    )
    # A mask tells the estimator that a label such as -1 is meant as it is.
    given = [labels, labels.notna()] if request.task else [labels]
    given = [ByKey(part.to_frame()) for part in given] if is_sample else given
    model = (NodeRegressor if target.are_values else NodeClassifier)(
        request.members or None,
        unknown_nodes=unknown_nodes,
        random_state=request.seed,
        progress=sys.stderr.isatty(),
    )
    arguments, time = plan.unpacked(graph, feat), _time(plan, request)
    click.echo("Fitting the model...", err=True)
    with _naming_files(plan):
        given = [{plan.target: part} if plan.is_linked else part for part in given]
        model.fit(*arguments, *given, time=time)
        answers = results.answers(model, *arguments, request.coverage)
    return _outcome(model, answers, plan, feat[plan.target], rows[labels.notna().to_numpy()])


def _with_saved(tables: list[Table], request: Request) -> Outcome:
    assert request.model is not None
    model = saved.load(request.model)
    if request.unknown_nodes:
        model.schema_ = replace(model.schema_, unknown_nodes=request.unknown_nodes)
    plan = saved.plan_of(model, tables)
    graph, feat = _arguments(plan, tables, request, model.schema_.unknown_nodes)
    kind = "values" if isinstance(model, NodeRegressor) else "classes"
    click.echo(f"Predicting {kind} with the model in {request.model}.")
    with _naming_files(plan):
        respelled = saved.with_fitted_keys(model, feat)
        answers = results.answers(model, *plan.unpacked(graph, respelled), request.coverage)
    return _outcome(model, answers, plan, feat[plan.target], pd.RangeIndex(0))


def _outcome(
    model: saved.Model, answers: list[Any], plan: Plan, feat: Any, labelled: pd.Index
) -> Outcome:
    table, names = plan.nodes[plan.target], _telling_columns(plan, model)

    def parts() -> Iterator[pd.DataFrame]:
        if table.whole is None:
            found = [[*answers, table.cells[names].set_axis(feat.index)]]
        else:
            found = _on_dask().in_turn([*answers, feat[names]])
        start = 0
        for *own, cells in found:
            part = results.with_keys(results.table_of(*own), cells.index, start)
            cells = cells.drop(columns=[name for name in names if name in part])
            if len(part):
                yield part.join(cells.set_axis(part.index[: len(cells)]))
            start += len(part)

    return Outcome(model, parts, labelled, len(answers[0]))


def _telling_columns(plan: Plan, model: saved.Model) -> list[Any]:
    """Rows that have no key are known by their links and their date, so those come last."""
    if plan.keys[plan.target] is not None:
        return []
    cells, time = plan.nodes[plan.target].cells, model.schema_.time
    names: list[Any] = [
        column for key, column in plan.foreign_keys.items() if key[0] == plan.target
    ]
    names.append(time.get(model.schema_.target or NODES) if isinstance(time, dict) else time)
    return [name for name in dict.fromkeys(names) if name in cells]


def _arguments(
    plan: Plan, tables: list[Table], request: Request, unknown_nodes: str
) -> tuple[dict[Any, Any], dict[str, Any]]:
    """Say how the files were read, and return the relations and the tables of nodes."""
    notes = [f"{table.source}: {note}" for table in tables for note in table.notes]
    click.echo("\n".join([*plan.sentences(), *notes]))
    results.check_fits(plan.nodes[plan.target].n_rows, request.output)
    if tables[0].whole is not None:
        return _on_dask().arguments(plan)
    graph, feat = plan.arguments(refuses_unknown=unknown_nodes == "refuse")
    if request.decimal:
        for name, columns in feat.items():
            links = [column for key, column in plan.foreign_keys.items() if key[0] == name]
            settle_decimals(columns, links, request.decimal)
        for key, (_, ends) in plan.edges.items():
            settle_decimals(graph[key], [*ends], request.decimal)
    return graph, feat


def _on_dask() -> Any:
    return import_with_dask("dgl_bayes_gsl.cli.on_dask")


def _time(plan: Plan, request: Request) -> dict[Any, str] | None:
    """The column that dates each table and relation that has one."""
    parts: dict[Table, Any] = {t: n if plan.is_linked else NODES for n, t in plan.nodes.items()}
    parts |= {t: key if plan.is_linked else EDGES for key, (t, _) in plan.edges.items()}
    dated = dict(pair for name in request.time for pair in columns_named(name, parts, "--time"))
    if not dated:
        return None
    if (target := plan.nodes[plan.target]) not in dated:
        raise ValueError(f"--time must also name the column that dates {target.source}.")
    columns = ", ".join(f"{table.name}.{column}" for table, column in dated.items())
    click.echo(f"Nothing dated after a row informs it, going by {columns}.")
    return {parts[table]: column for table, column in dated.items()}


@contextmanager
def _naming_files(plan: Plan) -> Iterator[None]:
    """The estimators' errors name their arguments, which the user has never seen."""
    sources = {f"feat[{name!r}]": table.source for name, table in plan.nodes.items()}
    sources |= {f"graph[{key!r}]": table.source for key, (table, _) in plan.edges.items()}
    sources |= {
        "feat": plan.nodes[plan.target].source,
        "labels": "The label",
        "targets": "The label",
    }
    if plan.edges and not plan.is_linked:
        sources["graph"] = next(iter(plan.edges.values()))[0].source
    names = "|".join(map(re.escape, sources))
    try:
        yield
    except (ValueError, TypeError) as error:
        message = re.sub(rf"^({names})(?='s | (?!is None))", lambda at: sources[at[0]], str(error))
        raise ValueError(message) from error


def _write(outcome: Outcome, request: Request) -> None:
    """No table or page replaces an older one until all the outputs are written."""
    with ExitStack() as drafts:
        if path := request.output:
            file = drafts.enter_context(replacing(path))
            results.write(outcome.parts(), file, path.suffix.lower())
        if path := request.report:
            drafts.enter_context(replacing(path)).write(outcome.model.report().to_html().encode())
        if path := request.save:
            outcome.model.save(path)


def _show(outcome: Outcome, request: Request) -> None:
    if request.label:
        click.echo(f"\n{outcome.model.report()}")
    if count := outcome.n_rows - len(outcome.labelled):
        unlabelled = (
            part.drop(index=outcome.labelled, errors="ignore") for part in outcome.parts()
        )
        shown = next(filter(len, unlabelled)).head(_SHOWN_ROWS).round(3).to_string(index=False)
        which = " without a label" * bool(request.label)
        click.echo(f"\nThe first predictions, of {counted(count, 'row')}{which}:\n{shown}")
    click.echo()
    written = {"predictions": request.output, "report": request.report, "model": request.save}
    for what, path in written.items():
        if path:
            click.echo(f"Wrote the {what} to {path}.")
    if not request.output:
        click.echo("Pass --output FILE to write all the predictions.")
