"""TensorFlow 2.11 leaks a few hundred bytes on its own threads at each of these calls."""

import socket

import tensorflow as tf

with socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
    address = f"127.0.0.1:{probe.getsockname()[1]}"

scalar = tf.TensorSpec([], tf.int32)
server = tf.distribute.experimental.rpc.Server.create("grpc", address)
server.register("double", tf.function(lambda number: 2 * number, input_signature=[scalar]))
server.start()
client = tf.distribute.experimental.rpc.Client.create("grpc", address, name="test")
for _ in range(40_000):
    client.call("double", [1], output_specs=scalar).get_value()
