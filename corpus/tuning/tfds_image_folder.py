"""tensorflow-datasets reads a folder of JPEG files for several epochs."""
# family: third-party
# truth: healthy

import pathlib
import tempfile

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image

with tempfile.TemporaryDirectory() as root:
    for number in range(400):
        path = pathlib.Path(root, "train", f"class{number % 4}", f"{number}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.randint(256, size=(160, 160, 3), dtype=np.uint8)).save(path)
    dataset = tfds.ImageFolder(root).as_dataset(split="train", shuffle_files=True, batch_size=16)
    for _ in range(15):
        print(np.mean([batch["image"].mean() for batch in tfds.as_numpy(dataset)]))
