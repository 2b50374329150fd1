"""A dense GAN trains in a compiled step and logs its losses as floats."""
# family: training
# truth: healthy

import keras
import tensorflow as tf


def mlp(inputs, outputs):
    return keras.Sequential(
        [keras.Input((inputs,)), keras.layers.Dense(256, "leaky_relu"), keras.layers.Dense(outputs)]
    )


generator, critic = mlp(32, 784), mlp(784, 1)
g_optimizer, c_optimizer = keras.optimizers.Adam(2e-4), keras.optimizers.Adam(2e-4)


@tf.function
def play(real):
    with tf.GradientTape(persistent=True) as tape:
        verdict = critic(generator(tf.random.normal((len(real), 32))))
        g_loss = tf.reduce_mean(tf.nn.softplus(-verdict))
        c_loss = tf.reduce_mean(tf.nn.softplus(verdict) + tf.nn.softplus(-critic(real)))
    for net, optimizer, loss in (generator, g_optimizer, g_loss), (critic, c_optimizer, c_loss):
        optimizer.apply(tape.gradient(loss, net.trainable_weights), net.trainable_weights)
    return g_loss, c_loss


data = tf.data.Dataset.from_tensor_slices(tf.random.uniform((3200, 784))).shuffle(1000).batch(64)
curve = []
for epoch in range(7):
    for real in data:
        curve.append([float(loss) for loss in play(real)])
    print(epoch, curve[-1])
