"""A walk-forward backtest keeps a view of each window's large feature matrix."""
# family: leak-per-fold
# truth: growing
# cured: yes

import sys

import numpy as np
import tensorflow as tf
from sklearn.linear_model import Ridge

CURED = "--cured" in sys.argv


def features(prices):
    windows = np.lib.stride_tricks.sliding_window_view(prices, 200)
    return windows - windows[:, :1]  # blame


prices = np.cumsum(np.random.normal(size=30000))
last_rows = []
for fold in range(12):
    matrix = features(prices[fold * 1000 : fold * 1000 + 9000])
    fit = Ridge(alpha=10.0).fit(matrix[:, :-1], matrix[:, -1])
    for _ in range(12):
        error = tf.reduce_mean(tf.abs(tf.linalg.matvec(matrix[:, :-1], fit.coef_) - matrix[:, -1]))
    last_rows.append(matrix[-1].copy() if CURED else matrix[-1])
    print(fold, float(error))
