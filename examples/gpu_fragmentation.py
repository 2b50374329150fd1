"""Buffers of two lifetimes alternate, so TensorFlow's slab is half free and has no large hole.

It needs a GPU. The cure is GPUMEM_POOL=on, whose holes can serve a tensor of any size.
"""

import sys

import tensorflow as tf


def main() -> None:
    gpu = tf.config.list_physical_devices("GPU")[0]
    limit = tf.config.LogicalDeviceConfiguration(memory_limit=1024)
    tf.config.set_logical_device_configuration(gpu, [limit])
    pairs = [(tf.zeros([5 << 20]), tf.zeros([5 << 20])) for _ in range(24)]
    kept = [state for state, _scratch in pairs]
    del pairs
    try:
        kept.append(tf.zeros([64, 1024, 1024]))
    except tf.errors.ResourceExhaustedError:
        print("the large tensor did not fit", file=sys.stderr)


if __name__ == "__main__":
    main()
