"""What treatment each term of the log-density got, and why."""

from collections.abc import Sequence

import pandas as pd
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_bnp.local.density import Density
from pymc_bnp.local.plan import Plan
from pymc_bnp.local.rules import RULES

TREATMENTS = ("derived", "registered", "recomputed")


def explain(vars: Variable | Sequence[Variable], *, model: pm.Model | None = None) -> pd.DataFrame:
    """Show how the steps would price a change of one element of these variables.

    Parameters
    ----------
    vars : variable or list of variables
        The discrete variables that would go to one step.
    model : pymc.Model, optional
        By default, the model in context.

    Returns
    -------
    pandas.DataFrame
        A row for each term of the log-density that depends on `vars`. `treatment` is
        "registered" (a hand-written rule), "derived" (rules derived from the graph) or
        "recomputed" (part of the term is evaluated whole at every change). `cost` estimates
        the array elements that one change touches; a registered rule counts as one. `reason`
        names the rule, or the Op that forced the recomputation.
    """
    model = pm.modelcontext(model)
    return describe(Plan(Density.of(vars, model), model.initial_point(0), RULES))


def describe(plan: Plan) -> pd.DataFrame:
    rows = []
    for name, summands in plan.summands.items():
        stages = plan.upstream(summands)
        treatment = max((stage.treatment for stage in stages), key=TREATMENTS.index)
        reasons = dict.fromkeys(s.reason for s in stages if s.treatment == treatment and s.reason)
        cost = round(sum(plan.cost[stage] for stage in stages), 1)
        rows.append((name, treatment, cost, "; ".join(reasons) or "every Op has a derived rule"))
    return pd.DataFrame(rows, columns=["term", "treatment", "cost", "reason"]).set_index("term")
