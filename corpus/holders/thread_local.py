"""A thread-local list is never emptied."""

# held by: context.spans
import threading

context = threading.local()
context.spans = []
for _ in range(400):
    context.spans.append(bytearray(1 << 18))  # stored
