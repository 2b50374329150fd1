"""Scikit-learn cross-validates an extra-trees baseline, dropping each fold's forest."""
# family: third-party
# truth: healthy

from sklearn.datasets import make_regression
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.model_selection import cross_val_score

x, y = make_regression(14_000, n_features=8, noise=5, random_state=4)
print(cross_val_score(ExtraTreesRegressor(32, max_features=2), x, y, cv=5))
