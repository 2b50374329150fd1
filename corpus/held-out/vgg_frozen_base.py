"""A classifier head trains on a frozen VGG16 from keras.applications."""
# family: third-party
# truth: healthy

import keras
import numpy as np
from keras import layers

base = keras.applications.VGG16(
    weights=None, include_top=False, input_shape=(32, 32, 3), pooling="avg"
)
base.trainable = False
model = keras.Sequential([base, layers.Dense(2, activation="softmax")])
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(np.random.rand(48, 32, 32, 3), np.arange(48) % 2, batch_size=16, epochs=6, verbose=0)
