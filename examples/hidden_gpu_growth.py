"""A leak on the GPU that TensorFlow's own counter never shows. It needs a GPU.

A callback stands for a library that takes scratch memory from the driver and never returns it.
"""

import ctypes

import numpy as np
import tensorflow as tf

cuda = ctypes.CDLL("libcuda.so.1")


def take_scratch(_epoch: int, _logs: dict[str, float]) -> None:
    context, scratch = ctypes.c_void_p(), ctypes.c_uint64()
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    cuda.cuCtxSetCurrent(context)
    cuda.cuMemAlloc_v2(ctypes.byref(scratch), ctypes.c_size_t(12 << 20))


def main() -> None:
    model = tf.keras.Sequential([tf.keras.Input((128,)), tf.keras.layers.Dense(1)])
    model.compile("sgd", "mse", jit_compile=False)
    callback = tf.keras.callbacks.LambdaCallback(on_epoch_end=take_scratch)
    inputs, targets = np.ones((256, 128), "f4"), np.ones((256, 1), "f4")
    model.fit(inputs, targets, epochs=40, verbose=0, callbacks=[callback])
    print("TensorFlow counts", tf.config.experimental.get_memory_info("GPU:0"))


if __name__ == "__main__":
    main()
