"""A small slice keeps the whole of its array."""

# held by: corners
# needs: numpy
import numpy as np

corners = []
for _ in range(400):
    image = np.ones((256, 256), np.float32)
    corners.append(image[:2, :2])  # stored
