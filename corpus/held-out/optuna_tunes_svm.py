"""Optuna tunes a support vector classifier on the bundled digits."""
# family: third-party
# truth: healthy

import optuna
import tensorflow as tf
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

x, y = load_digits(return_X_y=True)
x = tf.math.l2_normalize(x, axis=1).numpy()


def objective(trial):
    return cross_val_score(SVC(C=trial.suggest_float("C", 0.5, 50, log=True)), x, y, cv=3).mean()


study = optuna.create_study(direction="maximize")
study.optimize(objective, n_trials=16)
print(study.best_params)
