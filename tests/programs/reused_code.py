"""Runs cell after cell, as a notebook does, so code objects take each other's addresses."""

kept = []
for number in range(60):
    name, action = ("leaky", "kept.append") if number % 2 else ("clean", "len")
    exec(compile(f"{action}(bytearray(1 << 20))", f"/cells/{name}.py", "exec"))
