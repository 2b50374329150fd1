"""An XLA compile registers frames with libgcc, and the next op error then unwinds through them."""

import tensorflow as tf

tf.function(lambda x: tf.tanh(x) @ x, jit_compile=True)(tf.ones([8, 8]))
try:
    tf.ones([2, 3]) @ tf.ones([2, 3])
except tf.errors.InvalidArgumentError:
    print("caught")
