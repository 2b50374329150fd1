"""KerasTuner runs a random search over the width of a small classifier."""
# family: third-party
# truth: healthy

import tempfile

import keras
import keras_tuner
from sklearn.datasets import load_wine


def build(hp):
    model = keras.Sequential(
        [
            keras.Input((13,)),
            keras.layers.Dense(hp.Int("units", 8, 128, step=8), activation="relu"),
            keras.layers.Dense(3, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


x, y = load_wine(return_X_y=True)
with tempfile.TemporaryDirectory() as folder:
    tuner = keras_tuner.RandomSearch(build, "val_loss", max_trials=6, seed=0, directory=folder)
    tuner.search(x, y, epochs=2, validation_split=0.2, verbose=0)
    print(tuner.get_best_hyperparameters()[0].values)
