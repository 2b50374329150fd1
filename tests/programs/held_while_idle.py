"""Makes one large block, and keeps it through a wait. The argument `group` starts a neighbour."""

import subprocess
import sys
import time

for _ in range(40):
    bytes(1 << 18)
block = bytearray(300 << 20)
if "group" in sys.argv:
    subprocess.run([sys.executable, "-c", "bytearray(150 << 20)"], check=False)
else:
    time.sleep(4)
