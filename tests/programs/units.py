"""Loops of 12 steps, in the way that argv[1] names."""

import sys

import numpy as np
import tensorflow as tf


def session():
    tf.compat.v1.disable_eager_execution()
    total = tf.compat.v1.Variable(0.0)
    add = total.assign_add(1.0)
    with tf.compat.v1.Session() as runner:
        runner.run(total.initializer)
        for _ in range(12):
            runner.run(add)


def reentered():
    weight, tape = tf.Variable(1.0), tf.GradientTape(persistent=True)
    for _ in range(12):
        with tape:
            loss = weight * weight
            with tape.stop_recording():
                tf.abs(loss)
        tape.gradient(loss, weight)


def replicas():
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        weight = tf.Variable(1.0)

    def step(rows):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(rows * weight)
        return tape.gradient(loss, weight)

    data = tf.data.Dataset.from_tensors(tf.ones([8])).repeat(12)
    for rows in strategy.experimental_distribute_dataset(data):
        strategy.reduce("SUM", strategy.run(step, (rows,)), None)


def epochs():
    kept = []
    keep = tf.keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: kept.append(np.ones(4 << 20)))
    model = tf.keras.Sequential([tf.keras.Input([4]), tf.keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(np.ones([320, 4]), np.ones([320]), 8, epochs=5, verbose=0, callbacks=[keep])


globals()[sys.argv[1]]()
