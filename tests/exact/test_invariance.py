import pymc as pm
import pytest
from pymc.step_methods import BlockedStep

import pymc_bnp as bnp
from pymc_bnp.exact import check_invariance


class Deterministic(BlockedStep):
    def __init__(self, vars, *, change):
        model = pm.modelcontext(None)
        self.vars, self.change = [model.rvs_to_values[var] for var in vars], change

    def step(self, point):
        return point | {"z": self.change(point["z"])}, [{}]


def coupled(strength):
    with pm.Model() as model:
        z = pm.Bernoulli("z", [0.3, 0.6, 0.5])
        pm.Normal("y", z[0] + strength * z[1] * z[2], pm.HalfNormal("s"), observed=1.2)
    return model


def test_pymc_passes_and_a_step_for_a_nearby_model_fails():
    model, other = coupled(1.0), coupled(1.8)
    step = pm.BinaryGibbsMetropolis([model["z"]], model=model)
    result = check_invariance(step, model=model, draws=3000, random_seed=0)
    assert result and result.connected and result.moved > 0.5
    wrong = pm.BinaryGibbsMetropolis([other["z"]], model=other)
    wrong.vars = step.vars
    assert check_invariance(wrong, model=model, draws=3000, random_seed=0).p_value < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("name", ["DiscreteGibbs", "HammingBall", "LocallyBalanced", "BinaryHMC"])
def test_it_runs_on_the_discrete_steps(name):
    with coupled(1.0) as model:
        result = check_invariance(getattr(bnp, name)([model["z"]]), random_seed=0)
    assert result and result.connected


def test_frozen_lockstep_and_escaping_steps_are_told_apart():
    with pm.Model():
        z = pm.Bernoulli("z", 0.5, shape=2)
        frozen, lockstep, escaping = (
            check_invariance(Deterministic([z], change=change), draws=500, random_seed=0)
            for change in (lambda z: z, lambda z: 1 - z, lambda z: z + 1)
        )
        with pytest.raises(TypeError, match="step must be"):
            check_invariance(pm.Metropolis)
    assert not frozen and frozen.p_value > 0.001 and frozen.moved == 0
    assert lockstep and not lockstep.connected
    assert escaping.p_value == 0


def test_continuous_steps_start_from_the_prior():
    with pm.Model():
        z = pm.Normal("z", pm.Normal("m"))
        step = pm.Metropolis([z])
        assert check_invariance(step, draws=1000, random_seed=0)
        assert step.tune
        # Negating z keeps its marginal law and breaks the joint one.
        negate = Deterministic([z], change=lambda z: -z)
        assert check_invariance(negate, draws=1000, random_seed=0).p_value < 1e-6
        pm.Normal("y", z, observed=0.0)
        with pytest.raises(ValueError, match="observed"):
            check_invariance(step)
