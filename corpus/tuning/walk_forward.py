"""A walk-forward backtest keeps a small slice of each fold's windows, and so all of them."""
# family: leak-per-fold
# truth: growing
# cured: yes

import sys

import keras
import numpy as np

LOOKBACK, SPAN, SENSORS = 48, 6000, 20


def windows(series):
    return np.stack([series[i : i + LOOKBACK] for i in range(len(series) - LOOKBACK)])  # blame


def backtest(model, readings, folds):
    initial = model.get_weights()
    for fold in range(folds):
        part = readings[fold * 500 : fold * 500 + SPAN]
        x, y = windows(part), part[LOOKBACK:, 0]
        model.set_weights(initial)
        for start in range(0, len(x) - 400, 200):
            model.train_on_batch(x[start : start + 200], y[start : start + 200])
        error = float(model.test_on_batch(x[-200:], y[-200:]))
        examples = x[-3:].copy() if "--cured" in sys.argv else x[-3:]
        yield {"fold": fold, "mae": error, "examples": examples}


def main():
    readings = np.random.randn(11_000, SENSORS).astype("float32")
    model = keras.Sequential(
        [
            keras.Input((LOOKBACK, SENSORS)),
            keras.layers.Conv1D(8, 4, strides=4, activation="relu"),
            keras.layers.GlobalAveragePooling1D(),
            keras.layers.Dense(1),
        ]
    )
    model.compile("sgd", "mae")
    report = list(backtest(model, readings, 9))
    print(min(row["mae"] for row in report))


if __name__ == "__main__":
    main()
