"""TensorFlow Datasets reads a local folder of images for several epochs."""
# family: third-party
# truth: healthy

import pathlib
import tempfile

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image

with tempfile.TemporaryDirectory() as folder:
    for number in range(200):
        path = pathlib.Path(folder, "train", f"class{number % 4}", f"{number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.randint(0, 255, (96, 96, 3), dtype="uint8")).save(path)
    dataset = tfds.ImageFolder(folder).as_dataset(split="train", shuffle_files=True).batch(20)
    for _ in range(60):
        print(sum(len(batch["label"]) for batch in tfds.as_numpy(dataset)))
