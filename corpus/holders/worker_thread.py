"""A thread keeps its results while the first one waits."""

# held by: done
import threading


def work():
    done = []
    for _ in range(400):
        done.append(bytearray(1 << 18))  # stored


worker = threading.Thread(target=work)
worker.start()
worker.join()
