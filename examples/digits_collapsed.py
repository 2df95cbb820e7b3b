"""Handwritten digits as sums of shared strokes, with the strokes integrated out.

Data: Alpaydin and Kaynak (1998), UCI Machine Learning Repository, as shipped with scikit-learn.
"""

import argparse

import numpy as np
import pymc as pm
from sklearn.datasets import load_digits

import pymc_bnp as bnp


def build(images, columns):
    coords = {"image": range(len(images)), "feature": range(columns), "pixel": range(64)}
    with pm.Model(coords=coords) as model:
        Z = bnp.IBP("Z", alpha=3, dims=("image", "feature"))
        sigma = pm.HalfNormal("sigma", 0.5)
        bnp.LinearGaussianFeatures("Y", Z, sigma, 0.25, observed=images, dims=("image", "pixel"))
    return model


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=600)
    parser.add_argument("--columns", type=int, default=20)
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--figure", default="digits_collapsed.png")
    options = parser.parse_args(arguments)

    digits = load_digits().data / 16
    images, held_out = digits[: options.images], digits[options.images :][:100]
    with build(images, options.columns):
        idata = pm.sample(
            options.draws,
            tune=options.draws,
            chains=2,
            random_seed=1,
            # R-hat of each bit would be slow, and means nothing when labels differ by chain.
            compute_convergence_checks=False,
        )
        # Real digits hold no short list of true features: expect both reports to say so.
        print(bnp.summarize_features(idata, "Z"), bnp.check_mixing(idata), sep="\n\n")
        print(f"\nNoise: {float(idata.posterior['sigma'].mean()):.4f}")
        if len(held_out):
            scores = bnp.score_features(idata, held_out, draws=20, random_seed=1)
            print(f"Log predictive density of a new image: {np.mean(scores.values):.1f}")
        axes = bnp.plot_feature_images(idata.sel(chain=[0]), "Z")
    axes[0].figure.savefig(options.figure, dpi=100)
    print(f"Saved {options.figure}")
    return idata


if __name__ == "__main__":
    main()
