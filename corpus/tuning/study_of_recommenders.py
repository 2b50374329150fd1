"""An Optuna study builds and fits a fresh Keras recommender in every trial."""
# family: leak-per-fold
# truth: growing
# advice: models-in-loop

import keras
import numpy as np
import optuna

baskets = np.random.randint(0, 60_000, (512, 12))
bought = np.random.randint(0, 2, 512)
candidates = {}


def objective(trial):
    rate = trial.suggest_float("rate", 1e-3, 1e-1, log=True)
    items = keras.Input((12,), dtype="int32")
    x = keras.layers.Embedding(60_000, trial.suggest_int("width", 48, 64))(items)  # blame
    x = keras.layers.GlobalAveragePooling1D()(x)
    model = keras.Model(items, keras.layers.Dense(1, activation="sigmoid")(x))
    model.compile(keras.optimizers.Adagrad(rate), "binary_crossentropy")
    history = model.fit(baskets, bought, batch_size=128, verbose=0)  # blame
    candidates[trial.number] = model
    return history.history["loss"][-1]


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(sampler=optuna.samplers.RandomSampler(1))
study.optimize(objective, n_trials=8)
print(study.best_params, candidates[study.best_trial.number].count_params())
