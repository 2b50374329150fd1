"""Follows docs/notebooks.md with a real kernel, and prints what each cell showed, as JSON.

argv[1] is a JSON list of cells. With argv[2], the kernel is killed and not shut down.
"""

from __future__ import annotations

import json
import subprocess
import sys
from typing import Any

from jupyter_client.manager import start_new_kernel


def run(client: Any, cell: str) -> str:
    shown = []

    def note(message: dict[str, Any]) -> None:
        content = message["content"]
        shown.append(content.get("text") or content.get("data", {}).get("text/plain", ""))

    reply = client.execute_interactive(cell, timeout=200, output_hook=note)["content"]
    return "".join(shown) + (f"raised {reply['ename']}" if reply["status"] != "ok" else "")


subprocess.run([sys.executable, "-m", "gpumem", "install-kernel"], check=True, stdout=sys.stderr)
kernel, client = start_new_kernel(kernel_name="gpumem", startup_timeout=200)
print(json.dumps([run(client, cell) for cell in json.loads(sys.argv[1])]), flush=True)
kernel.shutdown_kernel(now=len(sys.argv) > 2)
