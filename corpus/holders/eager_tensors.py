"""Each step's loss map is kept."""

# held by: metrics['losses']
# needs: tensorflow
import tensorflow as tf

metrics, rows = {"steps": 0, "losses": []}, tf.ones([256, 256])
for _ in range(400):
    loss = tf.square(rows)
    metrics["losses"].append(loss)  # stored
