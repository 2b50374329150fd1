"""An Optuna study fits a Keras model per trial, and old ones wait for the garbage collector."""
# family: third-party
# truth: healthy
# fills: yes

import keras
import optuna
from sklearn.datasets import load_digits

x, y = load_digits(return_X_y=True)


def objective(trial):
    model = keras.Sequential([keras.Input((64,))])
    for _ in range(3):
        model.add(keras.layers.Dense(512, activation="relu"))
    model.add(keras.layers.Dense(10, activation="softmax"))
    rate = trial.suggest_float("rate", 1e-4, 1e-2, log=True)
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
    history = model.fit(x / 16, y, batch_size=256, verbose=0)
    return history.history["loss"][-1]


study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
study.optimize(objective, n_trials=6)
