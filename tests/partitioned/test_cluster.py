"""Two worker processes on the loopback address, of which one is killed; and the command on them."""

import os
import signal

import pandas as pd
import pytest
from click.testing import CliRunner
from distributed import Client, LocalCluster, SchedulerPlugin

from dgl_bayes_gsl.cli.commands import main
from dgl_bayes_gsl.data.schema import Schema
from dgl_bayes_gsl.partitioned.alignment import by_row
from dgl_bayes_gsl.partitioned.source import Source
from tests.estimators.data import LINKS, NAMES, TABLE, TRAIN
from tests.partitioned.data import as_parquet, assert_same_table, quick, reordered, split


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as found:
        yield found


class KillOneWorker(SchedulerPlugin):
    """As soon as it has computed some hops, which the other does not hold."""

    def __init__(self, processes):
        self.processes, self.products, self.killed = processes, 0, None

    def transition(self, key, start, finish, *args, worker=None, **kwargs):
        self.products += finish == "memory" and str(key[0]).startswith("product")
        if self.products == 30 and self.killed is None and worker in self.processes:
            self.killed = worker
            os.kill(self.processes[worker], signal.SIGKILL)


def test_the_probabilities_outlive_a_worker_and_a_client(cluster):
    model = quick().fit(LINKS, TABLE, NAMES[TRAIN])
    expected, inputs = model.predict_proba(LINKS, TABLE), (split(LINKS), split(TABLE))
    with Client(cluster) as client:
        killer = KillOneWorker(client.run(os.getpid))
        cluster.scheduler.add_plugin(killer)
        assert_same_table(model.predict_proba(*inputs), expected)
        assert killer.killed is not None
        assert killer.killed not in client.run(os.getpid)
    assert_same_table(model.predict_proba(*inputs), expected)


def test_rows_that_come_in_a_new_order_each_time_keep_their_labels(cluster):
    table = reordered(split(TABLE.assign(name=NAMES).reset_index(), [0.5]))
    labels = table["name"]
    with Client(cluster):
        source = Source.open(Schema(), split(LINKS, []), table.drop(columns="name"), None, None)
        found = by_row(source.target, labels, "labels").sort_index()
        keys = source.target.keyed.take(found.index.to_numpy()).index
    assert found.set_axis(keys).to_dict() == NAMES.to_dict()


def test_the_command_fits_on_the_cluster_and_its_model_predicts_files(
    cluster, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    nodes = TABLE.assign(name=NAMES.where(TRAIN)).reset_index()
    as_parquet(nodes, tmp_path / "nodes"), as_parquet(LINKS, tmp_path / "edges")
    nodes.to_parquet("nodes.parquet"), LINKS.to_csv("edges.csv", index=False)
    options = f"--members process --scheduler {cluster.scheduler_address} --save model.npz"
    for line in (
        f"predict nodes edges --label name -o first.parquet {options}",
        "predict nodes.parquet edges.csv --model model.npz -o second.parquet",
    ):
        result = CliRunner().invoke(main, ["--debug", *line.split()], catch_exceptions=False)
        assert result.exit_code == 0, result.output
    first, second = map(pd.read_parquet, ("first.parquet", "second.parquet"))
    pd.testing.assert_frame_equal(first, second, atol=1e-4)
    assert (first["prediction"].to_numpy() == NAMES.to_numpy()).mean() > 0.9
