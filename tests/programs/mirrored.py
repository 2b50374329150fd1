"""Trains under MirroredStrategy on every GPU. With an argument, the last one also keeps tensors."""

import sys

import tensorflow as tf

strategy = tf.distribute.MirroredStrategy(cross_device_ops=tf.distribute.ReductionToOneDevice())
with strategy.scope():
    weight = tf.Variable(tf.zeros([256, 256]), aggregation=tf.VariableAggregation.SUM)


def step():
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.zeros([4096, 256]) @ weight)
    weight.assign_sub(tape.gradient(loss, weight))


run, kept = tf.function(lambda: strategy.run(step)), []
for _ in range(40):
    run()
    if sys.argv[1:]:
        with tf.device(f"GPU:{strategy.num_replicas_in_sync - 1}"):
            kept.append(tf.fill([2**23], 1.0))
