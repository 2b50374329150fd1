"""One trouble for each piece of advice. argv[1] names it, and `--cured` follows the advice."""

import sys
import time

import numpy as np
import tensorflow as tf

CURED = "--cured" in sys.argv
MIB = 1 << 18  # in float32


def images(count):
    return tf.data.Dataset.range(count).map(lambda n: tf.fill([8 * MIB], tf.cast(n, "float32")))


def write_shard():
    with tf.io.TFRecordWriter("shard") as writer:
        for _ in range(40):
            writer.write(b"r" * 100_000)


def drain(data):
    for element in data:
        tf.size(element)


def prefetch_buffer():
    data = images(400)
    data = data.prefetch(2 if CURED else 400)
    for _ in data:
        time.sleep(0.02)


def interleave():
    write_shard()
    names = tf.data.Dataset.from_tensor_slices(["shard"] * 64)
    read = lambda name: tf.data.TFRecordDataset(name, buffer_size=32 << 20)  # noqa: E731
    drain(names.interleave(read, cycle_length=4 if CURED else 64).batch(32))


def read_buffer():
    write_shard()
    drain(tf.data.TFRecordDataset("shard", buffer_size=1 << (20 if CURED else 31)).batch(4))


def parallel_calls():
    numbers = tf.data.Dataset.range(300)
    fill = lambda n: tf.fill([8 * MIB], tf.cast(n, "float32"))  # noqa: E731
    data = numbers.map(fill, num_parallel_calls=2 if CURED else 200)
    for _ in data:
        time.sleep(0.02)


def window():
    data = images(300)
    data = data.window(4 if CURED else 300)
    drain(data.flat_map(lambda window: window))


def dataset_in_loop():
    data = None
    for _ in range(400):
        if data is None or not CURED:
            data = tf.data.Dataset.range(4).map(lambda n: tf.nn.softmax([float(n) * 2 + 1]))
        drain(data)


def ops_in_loop():
    tf.compat.v1.disable_eager_execution()
    position, rate = tf.compat.v1.placeholder(tf.int32, []), None
    with tf.compat.v1.Session() as session:
        for step in range(40):
            if rate is None or not CURED:
                rate = tf.compat.v1.train.cosine_decay_restarts(0.1, position, 100)
            session.run(rate, {position: step})


def predict_outputs():
    model = tf.keras.Sequential([tf.keras.Input([16]), tf.keras.layers.Dense(4096)])
    batches = tf.data.Dataset.from_tensors(tf.ones([64, 16])).repeat(200)
    if CURED:
        for batch in batches:
            model.predict_on_batch(batch)
    else:
        model.predict(batches, verbose=0)


def gradient_tape():
    weights, tape = tf.Variable(tf.ones([512, 512])), tf.GradientTape(persistent=True)
    for _ in range(60):
        with tf.GradientTape() if CURED else tape as recording:
            loss = tf.reduce_sum(tf.tanh(tf.ones([1024, 512]) @ weights))
        recording.gradient(loss, weights)


def whole_array():
    model = tf.keras.Sequential([tf.keras.Input([MIB // 8]), tf.keras.layers.Dense(2)])
    model.compile(jit_compile=False)
    rows = np.ones([3200, MIB // 8], "f4")
    if CURED:
        with tf.device("CPU"):
            rows = tf.data.Dataset.from_tensor_slices(rows).batch(32)
    model.predict(rows, verbose=0)


def activations(batch):
    weights = tf.Variable(tf.ones([512, 512]))
    with tf.GradientTape() as tape:
        hidden = tf.ones([batch, 512])
        for _ in range(20):
            hidden = hidden @ weights
    tape.gradient(hidden, weights)


def smaller_batch():
    activations(1024 if CURED else 32768)


def memory_limit():
    (gpu,) = tf.config.list_physical_devices("GPU")
    limit = tf.config.LogicalDeviceConfiguration(memory_limit=2000 if CURED else 300)
    tf.config.set_logical_device_configuration(gpu, [limit])
    activations(16384)


def fewer_sizes():
    buffers = [tf.zeros([16 * MIB]) for _ in range(60)][::2]
    return buffers + [tf.zeros([(16 if CURED else 128) * MIB]) for _ in range(32 if CURED else 4)]


def pool_headroom():
    tf.zeros([900 * MIB])


try:
    globals()[sys.argv[1].replace("-", "_")]()
except (tf.errors.OpError, MemoryError) as error:
    print(type(error).__name__)
