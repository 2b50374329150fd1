"""MobileNetV2 classifies a stream of batches with predict()."""
# family: third-party
# truth: healthy

import keras
import numpy as np

model = keras.applications.MobileNetV2(input_shape=(96, 96, 3), weights=None)
votes = np.zeros(1000, dtype=int)
for _ in range(30):
    photos = np.random.uniform(0, 255, (8, 96, 96, 3))
    scores = model.predict(keras.applications.mobilenet_v2.preprocess_input(photos), verbose=0)
    votes += np.bincount(scores.argmax(axis=1), minlength=1000)
print(votes.argmax())
