"""Each test runs the command in this process, in an empty folder."""

import shlex

import pytest
from click.testing import CliRunner

from dgl_bayes_gsl.cli.commands import main


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run():
    """What a command prints. It must end as expected, and never by an exception."""

    def run_command(line, exit_code=0):
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    return run_command
