"""Optuna's TPE sampler tunes a scikit-learn pipeline of PCA and k-means."""
# family: third-party
# truth: healthy

import optuna
from sklearn import cluster, datasets, decomposition, metrics, pipeline

points, truth = datasets.make_blobs(12_000, n_features=200, centers=7, random_state=0)


def objective(trial):
    steps = pipeline.make_pipeline(
        decomposition.PCA(trial.suggest_int("components", 2, 30)),
        cluster.KMeans(trial.suggest_int("clusters", 2, 12), n_init=1),
    )
    return metrics.adjusted_rand_score(truth, steps.fit_predict(points))


optuna.logging.set_verbosity(optuna.logging.ERROR)
study = optuna.create_study(direction="maximize")
study.optimize(objective, n_trials=30, timeout=6)
print(study.best_params)
