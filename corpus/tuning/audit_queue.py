"""A worker thread copies each upload to an audit queue that nothing reads."""
# family: leak-per-request
# truth: growing

import io
import queue
import threading

import keras
import numpy as np
from PIL import Image


class Moderator(threading.Thread):
    def __init__(self):
        super().__init__()
        self.inbox, self.outbox, self.audit = queue.Queue(4), queue.Queue(), queue.Queue()
        self.model = keras.Sequential(
            [
                keras.Input((160, 160, 3)),
                keras.layers.Conv2D(8, 5, strides=5, activation="relu"),
                keras.layers.GlobalMaxPooling2D(),
                keras.layers.Dense(1, activation="sigmoid"),
            ]
        )

    def run(self):
        for upload in iter(self.inbox.get, None):
            with Image.open(io.BytesIO(upload)) as picture:
                pixels = np.array(picture.resize((160, 160)), dtype=np.float32)  # blame
            pixels /= 255
            score = self.model.predict_on_batch(pixels[None]).item()
            self.audit.put({"input": pixels, "score": score})
            self.outbox.put(score > 0.5)


def photo():
    side = np.random.randint(120, 260)
    encoded = io.BytesIO()
    Image.fromarray(np.random.randint(0, 255, (side, side, 3), np.uint8)).save(encoded, "JPEG")
    return encoded.getvalue()


moderator = Moderator()
moderator.start()
flagged = 0
for _ in range(380):
    moderator.inbox.put(photo())
    flagged += moderator.outbox.get()
moderator.inbox.put(None)
moderator.join()
print("flagged", flagged)
