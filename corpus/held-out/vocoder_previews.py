"""A custom training loop keeps a generated audio preview from each of five epochs."""
# family: leak-per-epoch
# truth: growing
# advice: kept-tensors

import tensorflow as tf

decoder = tf.Variable(tf.random.normal((32, 8000), stddev=0.05))
codes = tf.random.normal((600, 32))


@tf.function
def train_step():
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(tf.random.normal((64, 32)) @ decoder - 0.1))
    decoder.assign_sub(0.1 * tape.gradient(loss, decoder))
    return loss


previews = {}
for epoch in range(5):
    for _ in range(130):
        loss = train_step()
    previews[epoch] = tf.matmul(codes, decoder)  # blame
    print(epoch, float(loss))
