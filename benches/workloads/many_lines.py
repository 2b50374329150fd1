"""Grows at 14,000 lines, which fills a record and every part of its page."""

FUNCTIONS, LINES, ROUNDS = 140, 100, 60

kept: list[bytes] = []
body = "    kept.append(bytes(600))\n" * LINES
source = "".join(f"def grow{number}():\n{body}" for number in range(FUNCTIONS))
exec(compile(source, "/generated/lines.py", "exec"))
for _ in range(ROUNDS):
    for number in range(FUNCTIONS):
        globals()[f"grow{number}"]()
