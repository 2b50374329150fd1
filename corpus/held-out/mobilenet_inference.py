"""MobileNet from keras.applications classifies a stream of batches."""
# family: third-party
# truth: healthy

import keras
import numpy as np

model = keras.applications.MobileNet(weights=None, alpha=0.5, input_shape=(96, 96, 3))
for _ in range(70):
    images = keras.applications.mobilenet.preprocess_input(np.random.rand(8, 96, 96, 3) * 255)
    labels = model.predict_on_batch(images).argmax(axis=1)
print(labels)
