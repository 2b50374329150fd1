"""Nothing reads a queue."""

# held by: results.queue
import queue

results = queue.Queue()
for _ in range(400):
    results.put(bytearray(1 << 18))
