import os
import signal
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from deconfuse import MixtureRegressor
from deconfuse.core.errors import InputError
from deconfuse.large.fitting import Encoded

distributed = pytest.importorskip("distributed")
dd = pytest.importorskip("dask.dataframe")

FIT = "fit data --target y --group g --n-domains 2 --expert linear --no-report"


@pytest.fixture(scope="module")
def cluster():
    options = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    with distributed.LocalCluster(n_workers=2, **options) as local:
        yield local


@pytest.fixture(autouse=True)
def _large(shrink):
    shrink()


def fitted(table):
    return MixtureRegressor(2, expert="linear").fit(table[["x", "z"]], table.y, groups=table.g)


def assert_same_fit(a, b):
    np.testing.assert_allclose(a.coefficients().estimate, b.coefficients().estimate, rtol=0, atol=1e-9)
    assert a.log_likelihood_ == pytest.approx(b.log_likelihood_, rel=1e-12)
    np.testing.assert_array_equal(a.labels_.compute(), b.labels_.compute())


def test_the_command_writes_the_same_on_a_cluster(cluster, frame, write_parts, run, monkeypatch):
    monkeypatch.setattr("deconfuse.large.cluster.WAYS", 2)
    write_parts(frame)
    run(f"{FIT} --out here")
    run(f"{FIT} --out there --scheduler {cluster.scheduler_address}")
    for name in ("assignments.csv", "groups.csv", "coefficients.csv"):
        assert Path("there", name).read_text() == Path("here", name).read_text()
    assert (
        run(f"assign here data --scheduler {cluster.scheduler_address}").stdout
        == run("assign here data").stdout
    )


def test_a_shard_that_a_worker_cannot_read_is_named(cluster, frame, write_parts, run):
    write_parts(frame, "csv")
    Path("data/part.3.csv").write_text('g,x,z,y\n1,"2,3,4\n')
    assert "part.3.csv" in run(f"{FIT} --out run --scheduler {cluster.scheduler_address}", status=2).stderr
    assert not Path("run").exists()


def test_an_unreachable_scheduler_is_named(frame, write_parts, run, monkeypatch):
    monkeypatch.setattr("deconfuse.large.cluster.CONNECT_SECONDS", 0.5)
    write_parts(frame)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert address in run(f"{FIT} --out run --scheduler {address}", status=2).stderr
    assert not Path("run").exists()


def test_a_frame_gives_one_fit_on_any_partitions_and_with_a_worker_killed(cluster, frame, monkeypatch):
    alone = fitted(dd.from_pandas(frame, npartitions=1))
    assert np.mean(alone.labels_.compute() == (frame.g % 3 == 0)) > 0.99
    with distributed.Client(cluster) as client:
        assert_same_fit(fitted(dd.from_pandas(frame, npartitions=5)), alone)
        pids, plain, killed = client.run(os.getpid), Encoded.map_sum, []

        def pass_then_kill(source, function):
            totals = plain(source, function)
            if not killed:
                [holder, *_] = client.who_has(source.parts)[source.parts[0].key]
                os.kill(pids[holder], signal.SIGKILL)
                killed.append(holder)
            return totals

        monkeypatch.setattr(Encoded, "map_sum", pass_then_kill)
        assert_same_fit(fitted(dd.from_pandas(frame, npartitions=5)), alone)
        assert killed[0] not in client.nthreads()


def test_a_frame_that_is_its_own_sample_is_fitted_as_in_memory(frame, write_parts, tmp_path):
    write_parts(frame[:1400], count=10)
    lazy, held = fitted(dd.read_parquet(tmp_path / "data")), fitted(frame[:1400])
    pd.testing.assert_frame_equal(lazy.coefficients(), held.coefficients())


def test_arguments_must_share_their_partitions(frame):
    table = dd.from_pandas(frame, npartitions=3)
    with pytest.raises(InputError, match="y is not"):
        MixtureRegressor().fit(table[["x"]], frame.y)
    with pytest.raises(InputError, match="X has 3, y has 2"):
        MixtureRegressor().fit(table[["x"]], table.y.repartition(npartitions=2))
