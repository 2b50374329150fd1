"""A custom loop keeps every step's per-pixel loss, then evaluates and saves the model."""
# family: leak-per-step
# truth: growing
# advice: kept-tensors
# cured: yes

import os
import sys
import tempfile

import keras
import numpy as np
import tensorflow as tf


def main():
    rng = np.random.default_rng(0)
    images = rng.random((128, 96, 96, 3), dtype=np.float32)
    masks = (images[..., :1] > 0.5).astype("float32")
    model = keras.Sequential(
        [
            keras.Input((96, 96, 3)),
            keras.layers.Conv2D(4, 1, activation="relu"),
            keras.layers.Conv2D(1, 1),
        ]
    )
    optimizer = keras.optimizers.Adam()

    @tf.function
    def train_step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.nn.sigmoid_cross_entropy_with_logits(y, model(x, training=True))  # blame
            mean = tf.reduce_mean(loss)
        optimizer.apply(tape.gradient(mean, model.trainable_weights), model.trainable_weights)
        return loss

    losses = []
    for x, y in tf.data.Dataset.from_tensor_slices((images, masks)).repeat(25).batch(16):
        loss = train_step(x, y)  # blame
        losses.append(float(tf.reduce_mean(loss)) if "--cured" in sys.argv else loss)

    print("last loss", np.mean(losses[-1]))
    model.compile(loss=keras.losses.BinaryCrossentropy(from_logits=True))
    model.evaluate(images, masks, verbose=2)
    with tempfile.TemporaryDirectory() as folder:
        model.save(os.path.join(folder, "segmenter.keras"))


if __name__ == "__main__":
    main()
