"""Hard examples are hoarded only once a long warm-up is over."""
# family: late-or-slow-leak
# truth: growing
# advice: kept-tensors

import keras
import numpy as np

STEPS, WARM_UP = 900, 600

model = keras.Sequential(
    [keras.Input((2048,)), keras.layers.Dense(32, activation="relu"), keras.layers.Dense(10)]
)
model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
rng = np.random.default_rng(0)
hard_examples = []
for step in range(STEPS):
    x = rng.random((64, 2048), dtype=np.float32)
    y = rng.integers(0, 10, 64)
    model.train_on_batch(x, y)
    if step >= WARM_UP:
        wrong = model.predict_on_batch(x).argmax(axis=1) != y
        hard_examples.append(x[wrong])  # blame
print(sum(map(len, hard_examples)), "hard examples")
