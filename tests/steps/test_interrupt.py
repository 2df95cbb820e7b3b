import signal

import numpy as np
import pymc as pm
import pytest

import pymc_bnp as bnp


@pytest.mark.parametrize(
    "kind", [bnp.DiscreteGibbs, bnp.HammingBall, bnp.LocallyBalanced, bnp.BinaryHMC]
)
def test_an_interrupt_at_any_moment_keeps_the_draws_so_far(kind):
    with pm.Model() as model:
        step = kind([pm.Bernoulli("z", 0.3, shape=500)], sweeps=5)

    def start_timer(trace, draw):
        if draw.draw_idx == 10:
            signal.setitimer(signal.ITIMER_REAL, delay)

    # The timer's signal gets Ctrl-C's handler, and so can land inside a compiled kernel.
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in np.linspace(0.001, 0.01, 6):  # noqa: B007
            options = {"callback": start_timer, "compute_convergence_checks": False, "quiet": True}
            idata = pm.sample(10_000, tune=0, chains=1, step=step, model=model, **options)
            assert 10 <= idata.posterior.sizes["draw"] < 10_000
    finally:
        signal.signal(signal.SIGALRM, previous)
