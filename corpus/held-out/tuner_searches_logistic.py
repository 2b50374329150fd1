"""KerasTuner searches the regularisation of a scikit-learn classifier."""
# family: third-party
# truth: healthy

import tempfile

import keras_tuner
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression


def build(hp):
    return LogisticRegression(C=hp.Float("C", 1e-3, 10, sampling="log"), max_iter=30)


x, y = load_digits(return_X_y=True)
oracle = keras_tuner.oracles.RandomSearchOracle(keras_tuner.Objective("score", "max"), max_trials=6)
with tempfile.TemporaryDirectory() as folder:
    tuner = keras_tuner.tuners.SklearnTuner(oracle, build, directory=folder)
    tuner.search(x[:600] / 16, y[:600])
