import os
import subprocess

import pymc as pm
import pytest

import pymc_bnp as bnp


@pytest.mark.parametrize(
    "kind", [bnp.DiscreteGibbs, bnp.HammingBall, bnp.LocallyBalanced, bnp.BinaryHMC]
)
def test_ctrl_c_at_any_moment_keeps_the_draws_so_far(kind):
    with pm.Model() as model:
        step = kind([pm.Bernoulli("z", 0.3, shape=20)])
    senders = []

    # Another process sends the signal, so that it can land inside a call of a kernel.
    def interrupt_soon(trace, draw):
        if draw.draw_idx == 10:
            senders.append(subprocess.Popen(["sh", "-c", f"sleep 0.02; kill -INT {os.getpid()}"]))

    options = {"callback": interrupt_soon, "compute_convergence_checks": False, "quiet": True}
    for _ in range(5):
        idata = pm.sample(200_000, tune=0, chains=1, step=step, model=model, **options)
        senders.pop().wait()
        assert 10 <= idata.posterior.sizes["draw"] < 200_000
