"""After nine warm-up epochs of fourteen, a trainer starts to hoard its hardest examples."""
# family: late-or-slow-leak
# truth: growing
# advice: kept-tensors

import keras
import tensorflow as tf

EPOCHS, WARM_UP, STEPS = 14, 9, 60

model = keras.Sequential(
    [keras.Input((2048,)), keras.layers.Dense(32, activation="relu"), keras.layers.Dense(10)]
)
optimizer = keras.optimizers.Adam()


@tf.function
def train_step(x, y):
    with tf.GradientTape() as tape:
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x))
        mean = tf.reduce_mean(losses)
    optimizer.apply(tape.gradient(mean, model.trainable_weights), model.trainable_weights)
    return losses


hard = []
for epoch in range(EPOCHS):
    for _ in range(STEPS):
        x = tf.random.uniform((128, 2048))
        y = tf.argmax(x[:, :10], axis=1)
        losses = train_step(x, y)
        if epoch >= WARM_UP:
            worst = tf.math.top_k(losses, 40).indices
            hard.append(tf.gather(x, worst))  # blame
    print(f"epoch {epoch}: loss {tf.reduce_mean(losses):.3f}, {len(hard)} hard batches")
