"""A segmentation evaluation extends a list with every pixel's score."""
# family: leak-per-step
# truth: growing
# advice: python-numbers

import keras
import tensorflow as tf
from keras import layers


def evaluate(model, batches):
    scores = []
    for _ in range(batches):
        masks = model(tf.random.uniform((4, 64, 64, 3))).numpy()
        scores.extend(masks.ravel().tolist())  # blame
    return sum(score > 0.5 for score in scores) / len(scores)


net = keras.Sequential(
    [
        keras.Input((64, 64, 3)),
        layers.Conv2D(16, 3, padding="same", activation="relu"),
        layers.Conv2D(1, 1, activation="sigmoid"),
    ]
)
print("foreground share", evaluate(net, 240))
