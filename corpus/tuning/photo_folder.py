"""Photos are read from a folder into a list, stacked and then trained on."""
# family: loading
# truth: healthy

import glob
import os
import tempfile

import keras
import numpy as np
from PIL import Image

with tempfile.TemporaryDirectory() as folder:
    for number in range(600):
        noise = np.random.randint(0, 255, (32, 32, 3), np.uint8)
        Image.fromarray(noise).save(os.path.join(folder, f"{number % 2}_{number}.jpg"))

    data, labels = [], []
    for path in sorted(glob.glob(os.path.join(folder, "*.jpg"))):
        data.append(keras.utils.img_to_array(keras.utils.load_img(path, target_size=(100, 100))))
        labels.append(int(os.path.basename(path)[0]))

data, labels = np.array(data) / np.float32(255), np.array(labels)
model = keras.Sequential(
    [
        keras.Input((100, 100, 3)),
        keras.layers.Conv2D(8, 5, strides=5, activation="relu"),
        keras.layers.Flatten(),
        keras.layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile("adam", "binary_crossentropy")
for _ in range(20):
    for chosen in np.random.permutation(len(data)).reshape(-1, 30):
        loss = model.train_on_batch(data[chosen], labels[chosen])
print("loss", loss)
