"""A smoke test trains for two steps, exports a SavedModel and checks its answers."""
# family: loading
# truth: healthy

import tempfile
import unittest

import keras
import numpy as np
import tensorflow as tf


class ExportTest(unittest.TestCase):
    def test_exported_model_agrees(self):
        x = np.random.rand(16, 2500).astype("float32")
        model = keras.Sequential([keras.Input((2500,))])
        for _ in range(5):
            model.add(keras.layers.Dense(1200, activation="relu"))
        model.add(keras.layers.Dense(1))
        model.compile("sgd", "mse")
        model.fit(x, x[:, 0], batch_size=8, verbose=0)
        with tempfile.TemporaryDirectory() as folder:
            model.export(folder, verbose=False)
            restored = tf.saved_model.load(folder)
            np.testing.assert_allclose(restored.serve(x), model(x), atol=1e-4)


unittest.main(argv=["export"])
