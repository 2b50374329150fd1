"""A list of pointers does not own the blocks that they point to."""

# held by: native code
import ctypes

libc, pointers = ctypes.CDLL(None), []
libc.malloc.restype = ctypes.c_void_p
for _ in range(400):
    pointers.append(ctypes.c_void_p(libc.malloc(1 << 18)))
