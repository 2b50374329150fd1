"""Every layer keeps its own activations."""


# held by: layers[*].activations
class Layer:
    def __init__(self):
        self.activations = []

    def __call__(self):
        self.activations.append(bytearray(1 << 18))  # stored


layers = [Layer() for _ in range(4)]
for _ in range(100):
    for layer in layers:
        layer()
