"""KerasTuner searches the regularisation of a scikit-learn classifier."""
# family: third-party
# truth: healthy

import tempfile

import keras_tuner
from sklearn import datasets, linear_model, model_selection


def build(hp):
    return linear_model.RidgeClassifier(alpha=hp.Float("alpha", 1e-3, 1e3, sampling="log"))


x, y = datasets.load_digits(return_X_y=True)
with tempfile.TemporaryDirectory() as folder:
    tuner = keras_tuner.SklearnTuner(
        keras_tuner.oracles.RandomSearchOracle(keras_tuner.Objective("score", "max"), 25, seed=2),
        build,
        cv=model_selection.StratifiedKFold(4),
        directory=folder,
    )
    tuner.search(x, y)
    print(tuner.get_best_hyperparameters()[0].values)
