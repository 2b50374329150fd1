"""A cache fills during the first epoch."""

# held by: batches
# needs: tensorflow
import tensorflow as tf

images = tf.data.Dataset.range(600).map(lambda index: tf.fill([256, 256], tf.cast(index, "float")))
batches = iter(images.cache())
for _ in range(600):
    next(batches)
