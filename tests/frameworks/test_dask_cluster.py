"""`convkern.dask` on worker processes, which listen on the loopback address only."""

import os
import signal

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, Event, LocalCluster, wait

import convkern as ck
import convkern.dask as ckd
from tests import reference

SETTINGS = dict(stride=(2, 1), padding=((3, 1), (0, 2)), dilation=(1, 2))
PATIENCE_SECONDS = 60


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """A worker that dies is replaced, so the tests may run in any order."""
    with (
        dask.config.set(temporary_directory=str(tmp_path_factory.mktemp("dask"))),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_the_options_reach_the_workers(client):
    def watch():
        from convkern.tuning.options import current_options

        conv2d, ck.seen = ck.conv2d, set()
        ck.conv2d = lambda *a, **k: ck.seen.add(current_options()) or conv2d(*a, **k)

    client.run(watch)
    with ck.options(workspace_limit=7):
        y = ckd.conv2d(da.ones((8, 1, 4, 4), chunks=(1, 1, 4, 4)), np.ones((1, 1, 3, 3)))
    assert (client.compute(y).result(PATIENCE_SECONDS) == 9).all()
    seen = set().union(*client.run(lambda: ck.seen).values())
    assert {options.workspace_limit for options in seen} == {7}


def test_a_worker_lost_midway_changes_no_bit(client):
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape, np.float32) for shape in [(4, 3, 20, 20), (4, 3, 3, 3)])
    images = da.from_array(x, (2, 3, 7, 10))
    y = ckd.conv2d(images, w, **SETTINGS)
    undisturbed = dask.compute(
        y, ckd.conv2d_grad_weight(images, w.shape, y, **SETTINGS), scheduler="synchronous"
    )

    def gate(block, block_id):
        if block_id == (1, 0, 2, 1):
            Event("reached").set()
            assert Event("killed").wait(PATIENCE_SECONDS)
        return block

    y = client.persist(y)
    wait(y, PATIENCE_SECONDS)
    dy = y.map_blocks(gate, meta=y)
    dw = client.compute(ckd.conv2d_grad_weight(images, w.shape, dy, **SETTINGS))
    assert Event("reached", client).wait(PATIENCE_SECONDS)

    pids = client.run(os.getpid)
    assert len({os.getpid(), *pids.values()}) == 3
    victim, *_ = client.who_has(client.futures_of(y))[y.name, 1, 0, 2, 1]
    os.kill(pids[victim], signal.SIGKILL)
    Event("killed", client).set()

    results = [future.result(PATIENCE_SECONDS) for future in (client.compute(y), dw)]
    assert victim not in client.nthreads()
    for result, expected in zip(results, undisturbed, strict=True):
        np.testing.assert_array_equal(result, expected)
    np.testing.assert_allclose(results[0], reference.conv2d(x, w, **SETTINGS), atol=1e-4)
    expected = reference.conv2d_grad_weight(x, w.shape, results[0], **SETTINGS)
    np.testing.assert_allclose(results[1], expected, atol=1e-2)
