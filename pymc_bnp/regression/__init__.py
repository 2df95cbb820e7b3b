"""Linear regression: its data, its algebra, and the Bayesian lasso."""
