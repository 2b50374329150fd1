"""Keras's time-series utility feeds windows of a signal to a recurrent forecaster."""
# family: third-party
# truth: healthy

import keras
import numpy as np
from keras import layers

series = np.sin(np.arange(2500) / 20).astype("float32")[:, None]
windows = keras.utils.timeseries_dataset_from_array(
    series[:-24], series[24:], 24, batch_size=64, shuffle=True
)
model = keras.Sequential([keras.Input((24, 1)), layers.GRU(16), layers.Dense(1)])
model.compile("adam", "mse")
model.fit(windows, epochs=4, verbose=0)
