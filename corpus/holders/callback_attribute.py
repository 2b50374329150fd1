"""The second of three callbacks keeps what it is shown."""


# held by: trainer.callbacks[1].outputs
class Logger:
    def on_batch_end(self, logs):
        self.last = len(logs)


class Recorder:
    def __init__(self):
        self.outputs = []

    def on_batch_end(self, logs):
        self.outputs.append(logs)  # stored


class Trainer:
    def __init__(self, *callbacks):
        self.callbacks = list(callbacks)

    def fit(self):
        for step in range(400):
            logs = {"step": step, "logits": bytearray(1 << 18)}
            for callback in self.callbacks:
                callback.on_batch_end(logs)


trainer = Trainer(Logger(), Recorder(), Logger())
trainer.fit()
