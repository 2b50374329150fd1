"""A class lists all of its instances."""


# held by: Episode.instances
class Episode:
    instances = []

    def __init__(self):
        self.frames = bytearray(1 << 18)
        self.instances.append(self)  # stored


for _ in range(400):
    Episode()
