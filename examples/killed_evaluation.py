"""An evaluation keeps every batch's masks, until it is killed.

It stands in for the OOM killer itself, so that your machine does not have to fill up. The cure is
to keep the score. Run with `--cured` to see it.
"""

import os
import signal
import sys
import time


def predict() -> bytes:
    time.sleep(0.01)
    return b"\1" * (1 << 20)


def evaluate(cured: bool) -> None:
    results: list[bytes | int] = []
    for _ in range(400):
        masks = predict()
        results.append(masks.count(1) if cured else masks)
    if not cured:
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    evaluate("--cured" in sys.argv)
