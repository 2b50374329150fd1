"""Hundreds of recordings are loaded into a list, stacked and then trained on."""
# family: loading
# truth: healthy
# fills: yes

import keras
import numpy as np
import tensorflow as tf
from scipy import signal


def load_recording(number):
    wave = np.random.default_rng(number).standard_normal(128 * 513)
    return np.log1p(signal.spectrogram(wave, nperseg=256, noverlap=128)[2]).astype("float32")


recordings = []
for number in range(600):
    recordings.append(load_recording(number))
x = np.stack(recordings)
y = np.arange(len(x)) % 2

model = keras.Sequential(
    [
        keras.Input(x.shape[1:]),
        keras.layers.Conv1D(16, 3, activation="relu"),
        keras.layers.GlobalAveragePooling1D(),
        keras.layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile("adam", "binary_crossentropy")
model.fit(tf.data.Dataset.from_tensor_slices((x, y)).batch(32), epochs=8, verbose=2)
