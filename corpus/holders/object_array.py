"""A preallocated array of objects fills up."""

# held by: slots
# needs: numpy
import numpy as np

slots = np.empty((100, 100), object)
for index in range(400):
    slots.flat[index] = np.ones(1 << 15)
