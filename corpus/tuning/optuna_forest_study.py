"""An Optuna study fits and discards a forest in each trial."""
# family: third-party
# truth: healthy

import optuna
from sklearn.datasets import make_regression
from sklearn.ensemble import ExtraTreesRegressor

x, y = make_regression(8000, 8, noise=5, random_state=0)


def objective(trial):
    forest = ExtraTreesRegressor(
        trial.suggest_int("trees", 20, 50), max_features=trial.suggest_int("features", 1, 4)
    )
    return forest.fit(x[:7000], y[:7000]).score(x[7000:], y[7000:])


study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
study.optimize(objective, n_trials=16)
