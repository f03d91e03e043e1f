"""The commands and their options."""

import codecs
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from dgl_bayes_gsl import __version__
from dgl_bayes_gsl.cli.messages import plain_messages
from dgl_bayes_gsl.cli.paths import check_outputs
from dgl_bayes_gsl.cli.request import Request

DEMO_FILES = tuple(Path(__file__).with_name("demo") / n for n in ("customers.csv", "calls.csv"))

_INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
_OUTPUT = click.Path(dir_okay=False, readable=False, path_type=Path)
# A saved model has settled these.
_FIT_OPTIONS = "label", "task", "missing", "time", "key", "link", "members", "seed", "save"


def _members(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    return tuple(name.strip() for names in given for name in names.split(","))


def _links(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    for link in given:
        if not link.rpartition("=")[0]:
            raise click.BadParameter(f"write {link!r} as TABLE.COLUMN=TABLE.")
    return given


def _separator(context: click.Context, option: click.Parameter, given: str | None) -> str | None:
    separator = "\t" if given in ("tab", "\\t") else given
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise click.BadParameter("give one character, such as ';', or the word tab.")
    return separator


def _encoding(context: click.Context, option: click.Parameter, given: str) -> str:
    try:
        "".encode(given)
    except LookupError:
        raise click.BadParameter(f"{given!r} is no text encoding. Try cp1252 or utf-16.") from None
    return codecs.lookup(given).name


def _shared_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option(
            "--output",
            "-o",
            type=_OUTPUT,
            help="Write each row's key and prediction to this .csv, .tsv, .xlsx or .parquet file.",
        ),
        click.option("--report", type=_OUTPUT, help="Write the report to this HTML file."),
        click.option("--save", type=_OUTPUT, help="Save the fitted model to this .npz file."),
        click.option(
            "--members",
            multiple=True,
            callback=_members,
            metavar="NAMES",
            help="The models to stack, such as process,boosting. By default all that suit the "
            "data take part. The quickest is process.",
        ),
        click.option(
            "--seed",
            type=click.IntRange(min=0),
            default=0,
            metavar="NUMBER",
            help="The same seed gives the same result. It is 0 by default.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="dgl-bayes-gsl")
@click.option("--debug", is_flag=True, help="Show an error's traceback.")
def main(debug: bool) -> None:
    """Predict a column of a table from its other columns and the tables that link to it.

    Start with: dgl-bayes-gsl demo
    """


@main.command()
@_shared_options
def demo(**options: Any) -> None:
    """Predict the plans of 400 made-up customers from who calls whom."""
    # spend is the target of the manual's regression.
    request = Request(DEMO_FILES, label="plan", ignore=("spend",), **options)
    _run(request)
    click.echo(
        "\nThe demo ran: dgl-bayes-gsl predict customers.csv calls.csv --label plan --ignore spend"
        f"\nIts files are in {DEMO_FILES[0].parent}"
        "\nFor your own files, see: dgl-bayes-gsl predict --help"
    )


@main.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--label", metavar="COLUMN", help="The column to predict, empty where unknown.")
@click.option("--model", type=_INPUT, help="Predict with a saved model, and fit none.")
@_shared_options
@click.option(
    "--task",
    type=click.Choice(["classes", "values"]),
    help="What the labels are. By default, text and a few whole numbers are classes.",
)
@click.option(
    "--missing", multiple=True, metavar="TEXT", help="A label that means unknown, such as NA."
)
@click.option(
    "--coverage",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.9,
    metavar="SHARE",
    help="How often the interval of a value should hold the true one. It is 0.9 by default.",
)
@click.option(
    "--time",
    multiple=True,
    metavar="COLUMN",
    help="The column that dates the rows. Nothing dated after a row then informs it.",
)
@click.option("--ignore", multiple=True, metavar="COLUMN", help="A column to leave out.")
@click.option(
    "--key", multiple=True, metavar="COLUMN", help="The column that names a table's rows."
)
@click.option(
    "--link",
    multiple=True,
    callback=_links,
    metavar="COLUMN=TABLE",
    help="A column that holds another table's keys, as in reviews.author=users. With nothing "
    "after the =, the column is no link.",
)
@click.option(
    "--unknown-nodes",
    type=click.Choice(["refuse", "drop", "add"]),
    help="What to do about links to keys that their table lacks. By default they are refused.",
)
@click.option(
    "--sheet", multiple=True, metavar="NAME", help="A sheet to read. By default all are read."
)
@click.option(
    "--separator",
    callback=_separator,
    metavar="CHAR",
    help="What separates the cells of text files, if they do not show it.",
)
@click.option(
    "--decimal", type=click.Choice([".", ","]), help="The decimal mark, if no number shows it."
)
@click.option(
    "--encoding",
    default="utf-8",
    callback=_encoding,
    metavar="NAME",
    help="The encoding of text files, such as cp1252. It is UTF-8 by default.",
)
@click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="A Dask scheduler, such as tcp://127.0.0.1:8786, whose workers read the tables in parts.",
)
def predict(**options: Any) -> None:
    """Predict a column of one table, with the help of any tables that link to it.

    FILES are CSV, TSV, Excel or Parquet files, or folders of Parquet files, which Dask reads in
    parts. One table has the column to predict, and the others hold edges or further tables. The
    links between them are found from their keys.

    A table is named after its file or sheet, and a COLUMN may be written as TABLE.COLUMN. Options
    that name a column, a text or a sheet may be repeated.

    \b
    Examples:
      dgl-bayes-gsl predict nodes.csv edges.csv --label plan --output out.csv --save model.npz
      dgl-bayes-gsl predict nodes.csv edges.csv --model model.npz --output out.csv
      dgl-bayes-gsl predict products.csv users.csv reviews.csv --label category --report report.html
      dgl-bayes-gsl predict sales.xlsx --label revenue --time year --output out.xlsx
      dgl-bayes-gsl predict nodes/ edges/ --label plan --scheduler tcp://127.0.0.1:8786 -o out.csv
    """
    request, source = Request(**options), click.get_current_context().get_parameter_source
    if request.label is None and request.model is None:
        raise click.UsageError("Pass --label COLUMN to fit a model, or --model FILE to use one.")
    given = [name for name in _FIT_OPTIONS if source(name) is not ParameterSource.DEFAULT]
    if request.model and given:
        raise click.UsageError(f"--{given[0]} is for a new fit, so it cannot go with --model.")
    _run(request)


def _run(request: Request) -> None:
    check_outputs(request)
    with plain_messages(click.get_current_context().find_root().params["debug"]):
        from dgl_bayes_gsl.cli import job  # It imports torch, which takes seconds.

        job.run(request)
