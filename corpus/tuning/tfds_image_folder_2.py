"""TensorFlow Datasets reads a local image folder for several passes."""
# family: third-party
# truth: healthy

import pathlib
import tempfile

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image

with tempfile.TemporaryDirectory() as root:
    for label in ("oak", "ash", "elm"):
        folder = pathlib.Path(root, "train", label)
        folder.mkdir(parents=True)
        for number in range(90):
            leaf = np.random.randint(0, 255, (128, 128, 3), np.uint8)
            Image.fromarray(leaf).save(folder / f"{number}.jpg")

    builder = tfds.ImageFolder(root, shape=(128, 128, 3))
    leaves = builder.as_dataset(split="train", shuffle_files=True, batch_size=30)
    for epoch in range(12):
        print(epoch, np.mean([batch["image"].mean() for batch in tfds.as_numpy(leaves)]))
