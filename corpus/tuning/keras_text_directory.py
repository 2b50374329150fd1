"""Keras's own text loader and vectoriser feed a bag-of-words classifier."""
# family: third-party
# truth: healthy

import pathlib
import random
import tempfile

import keras

vocabulary = [f"word{number}" for number in range(9000)]
with tempfile.TemporaryDirectory() as root:
    for number in range(900):
        path = pathlib.Path(root, ("good", "bad")[number % 2], f"{number}.txt")
        path.parent.mkdir(exist_ok=True)
        path.write_text(" ".join(random.choices(vocabulary, k=150)))

    reviews = keras.utils.text_dataset_from_directory(root, batch_size=50)
    vectorise = keras.layers.TextVectorization(8000, output_mode="tf_idf")
    vectorise.adapt(reviews.map(lambda text, label: text))
    model = keras.Sequential([keras.layers.Dense(1, activation="sigmoid")])
    model.compile("adam", "binary_crossentropy")
    model.fit(reviews.map(lambda text, label: (vectorise(text), label)), epochs=7, verbose=0)
