"""Work for gpumem's pool. Each way prints a JSON object."""

import ctypes
import json
import os
import random
import sys

import numpy as np
import tensorflow as tf

MIB = 2**20


def memory(device="GPU:0"):
    return tf.config.experimental.get_memory_info(device)


def zeros(mib):
    return tf.zeros([mib * MIB // 4])


def slow_calls():
    count = ctypes.CDLL("libcuda.so.1").simulated_calls
    names = "Create Release Map Unmap SetAccess Alloc AllocFromPoolAsync".split()
    return sum(count(f"cuMem{name}".encode()) for name in names)


def fragments():
    short = [zeros(32) for _ in range(72)][::2]
    long = [zeros(384) for _ in range(6)]
    before = memory()
    del long
    tf.config.experimental.reset_memory_stats("GPU:0")
    return {"kept": len(short), "before": before, "after": memory()}


def random_sizes():
    """Copies are the only real work on the simulator, so a copy stamps each tensor."""
    rng, live, most = random.Random(1), [], 0.96 * 4096 * MIB
    for stamp in range(170):
        count = int(1024 * (100 * 1024) ** rng.random())
        while memory()["current"] + 4 * count > most:
            tensor, old = live.pop(rng.randrange(len(live)))
            assert (tensor.numpy() == old).all()
            del tensor
        with tf.device("CPU:0"):
            source = tf.fill([count], float(stamp))
        with tf.device("GPU:0"):
            live.append((tf.identity(source), stamp))
    assert all((tensor.numpy() == stamp).all() for tensor, stamp in live)
    return memory()


def repeats():
    weights = [tf.Variable(tf.zeros([512, 512])) for _ in range(6)]
    calls = []

    def step():
        with tf.GradientTape() as tape:
            hidden = tf.zeros([20_000, 512])
            for weight in weights:
                hidden = tf.nn.relu(hidden @ weight)
            loss = tf.reduce_sum(hidden)
        return tape.gradient(loss, weights)

    for run in [step] * 12 + [tf.function(step)] * 12:
        run()
        calls.append(slow_calls())
    return {"eager": calls[:12], "graph": calls[12:]}


def limited():
    limits = [tf.config.LogicalDeviceConfiguration(memory_limit=mib) for mib in (512, 256)]
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("GPU")[0], limits)
    with tf.device("GPU:1"):
        other = zeros(200)
    short = [zeros(32) for _ in range(15)][::2]
    long = zeros(250)
    try:
        zeros(100)
    except tf.errors.ResourceExhaustedError:
        return {"held": len([other, long, *short]), "first": memory(), "second": memory("GPU:1")}
    return {"held": "too much"}


def mirrored():
    strategy = tf.distribute.MirroredStrategy(cross_device_ops=tf.distribute.ReductionToOneDevice())
    with strategy.scope():
        weight = tf.Variable(tf.zeros([256, 256]), aggregation=tf.VariableAggregation.SUM)

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.zeros([4096, 256]) @ weight)
        weight.assign_sub(tape.gradient(loss, weight))

    run = tf.function(lambda: strategy.run(step))
    for _ in range(10):
        run()
    with tf.device("GPU:0"):
        sent = tf.identity(np.arange(MIB, dtype=np.float32))
    with tf.device("GPU:1"):
        assert (tf.identity(sent).numpy() == np.arange(MIB)).all()
    return {"replicas": strategy.num_replicas_in_sync}


def forks():
    tensor = zeros(8)
    child = os.fork()
    if child == 0:
        del tensor
        os._exit(0)
    return {"status": os.waitpid(child, 0)[1]}


print(json.dumps(globals()[sys.argv[1]]()))
