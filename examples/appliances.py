"""Split a home's power signal into appliances, with a factorial hidden Markov model.

The first half of the record has a meter on each appliance, and sets its power levels and how it
moves between them. The second half is split from the total alone, then scored against the meters.

`--data` takes a CSV file with a row a minute: the time, `Aggregate`, and a column for each
appliance, all in watts. Without it, a home is simulated.
"""

import argparse
import csv

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.cluster.vq import vq

import pymc_bnp as bnp
from pymc_bnp.plots.canvas import literal

# Watts when on, and mean minutes off and on. Two appliances draw nearly the same power.
HOME = {
    "Kettle": (2700, 150, 3),
    "Dishwasher": (2200, 300, 25),
    "Heater": (2150, 200, 6),
    "Microwave": (1200, 200, 3),
}


def simulate(minutes, rng):
    watts, off, on = np.array([*HOME.values(), (90, 60, 30)]).T
    transition = np.array([[1 - 1 / off, 1 / off], [1 / on, 1 - 1 / on]]).transpose(2, 0, 1)
    chains = bnp.FactorialMarkovChain.dist(transition, [1, 0], shape=(minutes, len(watts)))
    power = pm.draw(chains, random_seed=rng) * rng.normal(watts, 0.01 * watts, (minutes, 5))
    times = pd.date_range("2000-01-01", periods=minutes, freq="min")
    meters = pd.DataFrame(power[:, :-1], times, list(HOME))
    return meters.assign(Aggregate=power.sum(axis=1) + rng.normal(60, 10, minutes))


def read(path, time_format="ISO8601", decimal="."):
    table = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig", decimal=decimal)
    table = table.dropna(how="all").rename(columns=str.strip)
    if table.empty:
        raise ValueError("it has no readings")
    table = table.loc[:, table.notna().any() | ~table.columns.str.startswith("Unnamed")]
    table = table.rename(
        columns={name: "Aggregate" for name in table if name.lower() == "aggregate"}
    )
    if "Aggregate" not in table or table.shape[1] < 3:
        raise ValueError(
            f"the first line must name the time, 'Aggregate' and the appliances, not {list(table)}"
        )
    stamps = table.pop(next((name for name in table if name.lower() == "time"), table.columns[0]))
    times = pd.to_datetime(
        stamps.astype(str).str.strip(), errors="coerce", utc=True, format=time_format
    )
    if times.isna().any():
        raise ValueError(
            f"cannot read the time {str(stamps[times.isna()].iloc[0])!r}: see --time-format"
        )
    record = table.apply(pd.to_numeric, errors="coerce").set_axis(times.dt.tz_localize(None))
    for name in record.columns[~np.isfinite(record).all()]:
        wrong = str(table[name][~np.isfinite(record[name].to_numpy())].iloc[0])
        advice = "see --decimal" if "," in wrong else "each column needs watts at every time"
        raise ValueError(f"{name!r} holds {wrong!r}, which is not a reading: {advice}")
    record = record.sort_index().astype(float)
    if len(record) < 4 or record.index.diff().nunique() != 1 or not record.index.is_unique:
        raise ValueError("it needs four rows or more, at evenly spaced times with no gap or repeat")
    return record


def calibrate(meters, states):
    """Return each column's transitions, and the mean and variance of its power in each state."""
    transition = np.full((meters.shape[1], states, states), 0.01)
    means, variances = np.zeros((2, meters.shape[1], states))
    for column, watts in enumerate(meters.to_numpy().T):
        # K-means on a root scale, which tells a motor from standby as well as from a heater.
        roots = np.sqrt(watts.clip(0))
        centres = np.linspace(0, roots.max(), states)
        for _ in range(20):
            path = vq(roots, centres)[0]
            counts = np.bincount(path, minlength=states)
            centres = np.where(counts, np.bincount(path, roots, states) / counts.clip(1), centres)
        means[column] = np.bincount(path, watts, states) / counts.clip(1)
        errors = (watts - means[column, path]) ** 2
        variances[column] = np.bincount(path, errors, states) / counts.clip(1) + 5.0**2
        np.add.at(transition[column], (path[:-1], path[1:]), 1)
    return transition / transition.sum(axis=-1, keepdims=True), means, variances


def split(calibration, total, draws):
    """Return the posterior mean power of each appliance at each time of `total`."""
    meters = calibration.drop(columns="Aggregate")
    # Everything without a meter is one more chain, with more levels.
    rest = (calibration["Aggregate"] - meters.sum(axis=1)).to_frame()
    transition, means, variances = calibrate(meters, states=4)
    rest_transition, (rest_means,), (rest_variances,) = calibrate(rest, states=8)
    each = np.arange(meters.shape[1])

    with pm.Model(coords={"time": total.index, "appliance": meters.columns}):
        state = bnp.FactorialMarkovChain("state", transition, dims=("time", "appliance"))
        other = bnp.FactorialMarkovChain("other", rest_transition, shape=(len(total), 1))[:, 0]

        def added(by_appliance, by_rest):
            return pt.constant(by_appliance)[each, state].sum(axis=1) + pt.constant(by_rest)[other]

        spread = pt.sqrt(added(variances, rest_variances))
        pm.Normal("total", added(means, rest_means), spread, observed=total)
        idata = pm.sample(
            draws,
            tune=draws,
            chains=2,
            cores=1,
            random_seed=1,
            # Most cells never change, and R-hat says nothing of those.
            compute_convergence_checks=False,
        )
    by_chain = means[each, idata.posterior["state"].to_numpy()].mean(axis=1)
    return [pd.DataFrame(power, total.index, meters.columns) for power in by_chain]


def score(meters, estimate):
    """Energies, and how well the minutes above 500 W were found."""
    truly, called = meters > 500, estimate > 500
    hours = (meters.index[1] - meters.index[0]) / pd.Timedelta(hours=1)
    return pd.DataFrame(
        {
            "metered kWh": meters.sum() * hours / 1000,
            "estimated kWh": estimate.sum() * hours / 1000,
            "F1": 2 * (truly & called).sum() / (truly.sum() + called.sum()),
        }
    )


def plot(total, meters, estimate, path):
    """Draw the eight hours in which the appliances used most."""
    end = meters.sum(axis=1).rolling("8h").sum().idxmax()
    shown = slice(end - pd.Timedelta(hours=8), end + pd.Timedelta(minutes=30))
    rows = 1 + meters.shape[1]
    figure, axes = plt.subplots(rows, sharex=True, figsize=(7, 1.1 * rows), layout="constrained")
    axes[0].plot(total[shown], color="k", linewidth=0.8)
    axes[0].set_title("Total, in watts", loc="left", fontsize="medium")
    for ax, name in zip(axes[1:], meters, strict=True):
        ax.fill_between(meters[shown].index, meters[name][shown], color="0.8", label="metered")
        ax.plot(estimate[name][shown], linewidth=0.9, label="posterior mean")
        ax.set_title(literal(name), loc="left", fontsize="medium")
    figure.legend(*axes[1].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    axes[-1].xaxis.set_major_formatter(plt.matplotlib.dates.DateFormatter("%H:%M"))
    figure.savefig(path, dpi=90)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data")
    parser.add_argument("--time-format", default="ISO8601", help="such as '%%d/%%m/%%Y %%H:%%M'")
    parser.add_argument("--decimal", default=".", help="the decimal mark")
    parser.add_argument("--minutes", type=int, default=5760, help="length of the simulation")
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--figure", default="appliances.png")
    options = parser.parse_args(arguments)

    if options.data is None:
        record = simulate(options.minutes, np.random.default_rng(0))
    else:
        try:
            record = read(options.data, options.time_format, options.decimal)
        except (OSError, ValueError, csv.Error) as error:
            parser.error(f"{options.data}: {error}")
    calibration, meters = record[: len(record) // 2], record[len(record) // 2 :].copy()
    total = meters.pop("Aggregate")
    first, second = split(calibration, total, options.draws)
    estimate = (first + second) / 2
    scores = score(meters, estimate)
    # If the two runs disagree much, one of them is stuck.
    scores["F1 between runs"] = score(first, second)["F1"]
    print(scores.round(2).to_string())
    plot(total, meters, estimate, options.figure)
    return scores


if __name__ == "__main__":
    main()
