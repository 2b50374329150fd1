"""A module keeps every frame that it decodes."""

# held by: FRAMES
FRAMES = []
for _ in range(400):
    frame = bytearray(1 << 18)
    FRAMES.append(frame)  # stored
