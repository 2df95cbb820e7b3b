import os
import signal

import distributed
import numpy as np
import pymc as pm
import pytest

import pymc_bnp as bnp

LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "threads_per_worker": 1,
}


@pytest.mark.slow
def test_a_seed_gives_one_result_even_if_a_worker_is_killed(tmp_path):
    marker = tmp_path / "killed"

    def kill_once(trace, draw):
        if draw.draw_idx == 40 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    with pm.Model(coords={"item": list("abc")}) as model:
        z = pm.Bernoulli("z", 0.35, dims="item")
        pm.Normal("y", z * pm.Normal("effect", 1), 0.7, observed=[1.9, 0.2, 1.1])
        step = bnp.HammingBall([z])
    options = {"tune": 30, "chains": 3, "step": step, "random_seed": 1, "model": model}
    with (
        distributed.LocalCluster(n_workers=2, **LOOPBACK) as cluster,
        distributed.Client(cluster) as client,
    ):
        disturbed = bnp.sample_on_cluster(client, 50, callback=kill_once, **options)
        client.retire_workers(list(client.nthreads())[1:])
        alone = bnp.sample_on_cluster(client, 50, progressbar=False, **options)

    assert marker.exists()
    assert disturbed.posterior.to_dataset().equals(alone.posterior.to_dataset())
    assert alone.posterior["z"].sizes == {"chain": 3, "draw": 50, "item": 3}
    assert np.unique(alone.posterior["effect"][:, -1]).size == 3
    assert alone.sample_stats["bnp_moves"].shape == (3, 50)
    np.testing.assert_array_equal(alone.observed_data["y"], [1.9, 0.2, 1.1])


def test_mistakes_are_named():
    with pytest.raises(TypeError, match=r"client must be a dask\.distributed\.Client"):
        bnp.sample_on_cluster("127.0.0.1")
    cluster = distributed.LocalCluster(n_workers=0, **LOOPBACK)
    with cluster, distributed.Client(cluster) as client, pm.Model():
        with pytest.raises(TypeError, match="cores has no meaning"):
            bnp.sample_on_cluster(client, cores=2)
        with pytest.raises(ValueError, match="initvals has 1 entries for 4 chains"):
            bnp.sample_on_cluster(client, initvals=[{}])
