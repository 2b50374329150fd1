"""A smoke test spends most of its time decoding photos and then trains for a few steps."""
# family: loading
# truth: healthy
# fills: yes

import io

import keras
import numpy as np
from keras import layers
from PIL import Image

encoded = io.BytesIO()
Image.fromarray(np.random.randint(0, 255, (320, 320, 3), dtype="uint8")).save(encoded, "JPEG")
photos = []
for _ in range(1700):
    with Image.open(io.BytesIO(encoded.getvalue())) as photo:
        photos.append(np.asarray(photo.resize((96, 96)), dtype="float32"))
model = keras.Sequential(
    [
        keras.Input((96, 96, 3)),
        layers.Rescaling(1 / 255),
        layers.Conv2D(4, 3),
        layers.GlobalAveragePooling2D(),
    ]
)
model.compile("sgd", "mse")
for start in range(0, 160, 16):
    model.train_on_batch(np.stack(photos[start : start + 16]), np.zeros((16, 4)))
