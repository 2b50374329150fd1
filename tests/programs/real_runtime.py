"""Starts NVIDIA's own runtime, and prints what it answers. It looks up hundreds of driver names."""

import ctypes
import pathlib

import nvidia.cuda_runtime

folder = pathlib.Path(next(iter(nvidia.cuda_runtime.__path__)))
runtime = ctypes.CDLL(str(folder / "lib" / "libcudart.so.12"))
print(runtime.cudaMalloc(ctypes.byref(ctypes.c_void_p()), 100))
