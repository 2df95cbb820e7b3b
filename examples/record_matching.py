"""Match two simulated lists of the same people, the second shuffled and recorded with errors."""

import argparse

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import pymc_bnp as bnp

DISTRICTS = 8


def simulate(n, rng):
    first = pd.DataFrame(
        {
            "height": rng.normal(170, 10, n),
            "weight": rng.normal(75, 12, n),
            "district": rng.integers(DISTRICTS, size=n),
        }
    )
    truth = rng.permutation(n)
    second = first.iloc[truth].reset_index(drop=True)
    second[["height", "weight"]] += rng.normal(0, [1, 2], (n, 2))
    moved = rng.random(n) < 0.1
    second.loc[moved, "district"] = rng.integers(DISTRICTS, size=moved.sum())
    return first, second, truth


def plot(chances, truth, path):
    """Draw the records whose link is least sure, ordered so that true links lie on the diagonal."""
    rows = np.argsort(chances.max(axis=1))[:30]
    figure, ax = plt.subplots(figsize=(5, 4), layout="constrained")
    image = ax.imshow(chances[np.ix_(rows, truth[rows])], cmap="Blues", vmin=0, vmax=1)
    ax.set(xlabel="their true partners", ylabel="the least certain records", xticks=[], yticks=[])
    figure.colorbar(image, label="probability of the link")
    figure.savefig(path, dpi=90)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=200)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--chains", type=int, default=2)
    parser.add_argument("--figure", default="record_matching.png")
    options = parser.parse_args(arguments)

    first, second, truth = simulate(options.records, np.random.default_rng(0))
    measures = ["height", "weight"]
    with pm.Model(coords={"record": second.index, "measure": measures}):
        # Row i of the second list is row match[i] of the first.
        match = bnp.Permutation("match", len(first), dims="record")
        error = pm.HalfNormal("error", 5, dims="measure")
        moved = pm.Beta("moved", 1, 4)
        pm.Normal(
            "measures",
            pt.as_tensor(first[measures].to_numpy())[match],
            error,
            observed=second[measures],
        )
        same = pt.eq(
            pt.as_tensor(first["district"].to_numpy())[match], second["district"].to_numpy()
        )
        pm.Potential("districts", pt.log((1 - moved) * same + moved / DISTRICTS).sum())
        idata = pm.sample(
            options.draws,
            tune=options.draws,
            chains=options.chains,
            cores=1,
            random_seed=1,
            # Many matches never change, so only the parameters are worth checking.
            compute_convergence_checks=False,
        )
    print(az.summary(idata, var_names=["error", "moved"]))

    draws = az.extract(idata, var_names="match").to_numpy()
    chances = np.array([np.bincount(row, minlength=len(first)) / row.size for row in draws])
    links = second.assign(match=chances.argmax(axis=1), probability=chances.max(axis=1))
    print(links.head().round(2))
    right, expected = (links["match"] == truth).mean(), links["probability"].mean()
    print(f"Right links: {right:.1%}, where the posterior expects {expected:.1%}")
    plot(chances, truth, options.figure)
    return right, expected


if __name__ == "__main__":
    main()
