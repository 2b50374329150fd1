"""An extension forgets to release a reference."""

# held by: native code
import ctypes

for _ in range(400):
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(bytearray(1 << 18)))
