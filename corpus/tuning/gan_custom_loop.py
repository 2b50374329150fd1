"""A GAN is trained in a custom loop that records its losses as floats."""
# family: training
# truth: healthy

import keras
import tensorflow as tf


def mlp(inputs, outputs):
    return keras.Sequential(
        [keras.Input((inputs,)), keras.layers.Dense(256, "leaky_relu"), keras.layers.Dense(outputs)]
    )


class Gan:
    def __init__(self):
        self.nets = mlp(32, 784), mlp(784, 1)
        self.optimizers = keras.optimizers.Adam(2e-4), keras.optimizers.Adam(2e-4)

    @tf.function
    def step(self, real):
        generator, critic = self.nets
        with tf.GradientTape(persistent=True) as tape:
            on_fake = critic(generator(tf.random.normal((len(real), 32))))
            fooling = tf.reduce_mean(tf.nn.softplus(-on_fake))
            judging = tf.reduce_mean(tf.nn.softplus(on_fake) + tf.nn.softplus(-critic(real)))
        for net, optimizer, loss in zip(self.nets, self.optimizers, (fooling, judging)):
            optimizer.apply(tape.gradient(loss, net.trainable_weights), net.trainable_weights)
        return fooling, judging


gan = Gan()
data = tf.data.Dataset.from_tensor_slices(tf.random.uniform((4000, 784))).shuffle(4000).batch(64)
curve = []
for epoch in range(8):
    for batch in data:
        curve.append([float(loss) for loss in gan.step(batch)])
    print(epoch, curve[-1])
