"""Healthy: a deep model that takes longer to trace than to train for its 20 steps."""

import numpy as np
import tensorflow as tf

layers = [tf.keras.layers.Dense(32, "relu") for _ in range(60)]
model = tf.keras.Sequential([tf.keras.Input((32,)), *layers])
model.compile("adam", "mse", jit_compile=False)
model.fit(np.ones((320, 32), "f4"), np.ones((320, 32), "f4"), epochs=2, verbose=0)
