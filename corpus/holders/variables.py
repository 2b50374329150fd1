"""A copy of the weights is kept at each step."""

# held by: snapshots
# needs: tensorflow
import tensorflow as tf

weights, snapshots = tf.ones([256, 256]), []
for _ in range(400):
    snapshots.append(tf.Variable(weights + 1))  # stored
