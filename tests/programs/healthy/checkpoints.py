"""Healthy: an eager training loop of 240 steps that saves a checkpoint every 20."""

import tensorflow as tf

layers = [tf.Variable(tf.ones([512, 512])) for _ in range(4)]
manager = tf.train.CheckpointManager(tf.train.Checkpoint(layers=layers), "saved", max_to_keep=2)
for step in range(240):
    with tf.GradientTape() as tape:
        hidden = tf.ones([32, 512])
        for layer in layers:
            hidden = tf.tanh(hidden @ layer)
        loss = tf.reduce_mean(hidden)
    for index, gradient in enumerate(tape.gradient(loss, layers)):
        layers[index].assign_sub(0.01 * gradient)
    if step % 20 == 19:
        manager.save()
