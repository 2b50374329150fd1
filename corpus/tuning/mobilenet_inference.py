"""MobileNetV3 from keras.applications classifies a stream of batches."""
# family: third-party
# truth: healthy

import keras
import numpy as np

model = keras.applications.MobileNetV3Small(input_shape=(96, 96, 3), weights=None, classes=20)
votes = np.zeros(20, int)
for _ in range(60):
    batch = np.random.uniform(0, 255, (8, 96, 96, 3)).astype("float32")
    votes += np.bincount(model.predict_on_batch(batch).argmax(axis=1), minlength=20)
print(votes)
