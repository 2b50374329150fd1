"""A new head is trained on a frozen VGG16 from keras.applications."""
# family: third-party
# truth: healthy

import keras
import numpy as np

base = keras.applications.VGG16(
    include_top=False, weights=None, input_shape=(32, 32, 3), pooling="avg"
)
base.trainable = False
model = keras.Sequential([base, keras.layers.Dense(3, activation="softmax")])
model.compile("adam", "sparse_categorical_crossentropy")
x = keras.applications.vgg16.preprocess_input(np.random.uniform(0, 255, (40, 32, 32, 3)))
model.fit(x, np.arange(40) % 3, batch_size=8, epochs=5, verbose=0)
