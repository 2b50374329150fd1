"""A callback was bound to a list that nothing else names."""

# held by: report.args[0]
import functools

report = functools.partial(list.append, [])
for _ in range(400):
    report(bytearray(1 << 18))  # stored
