"""`python -m gpumem install-kernel` adds a Jupyter kernel that runs this Python under gpumem."""

from __future__ import annotations

import argparse
import os
import re
import sys
import tempfile
from pathlib import Path

from . import command


def variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError("it must be like GPUMEM_HOST_LIMIT=8GiB")
    return name, value


def kernel_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", text):
        raise argparse.ArgumentTypeError(
            "it may have letters, digits, dots, dashes and underscores"
        )
    return text


def install_kernel(name: str, variables: dict[str, str]) -> None:
    try:
        from ipykernel.kernelspec import write_kernel_spec
        from jupyter_client.kernelspec import KernelSpecManager
    except ImportError as error:
        raise command.Failure(f"{error}; install ipykernel for {sys.executable}") from None
    preloads = [command.run("path").stdout.strip(), variables.get("LD_PRELOAD", "")]
    environment = {**variables, "LD_PRELOAD": ":".join(filter(None, preloads))}
    # The kernel must find this package in the way that this process did.
    home = Path(__file__).resolve().parent.parent
    search_path = os.environ.get("PYTHONPATH", "").split(":")
    entries = [Path(entry).resolve() for entry in search_path if entry]
    if home in entries:
        environment.setdefault("PYTHONPATH", ":".join(map(str, entries)))
    with tempfile.TemporaryDirectory() as folder:
        overrides = {"display_name": name, "env": environment}
        spec = write_kernel_spec(Path(folder, name), overrides, extra_arguments=["--ext=gpumem"])
        place = KernelSpecManager().install_kernel_spec(spec, name, user=True)
    print(f"Added the kernel {name}, in {place}. Choose it in Jupyter, and run %gpumem.")


def main() -> None:
    parser = argparse.ArgumentParser("python -m gpumem")
    install = parser.add_subparsers(dest="verb", required=True).add_parser(
        "install-kernel", help="add a Jupyter kernel that runs this Python under gpumem"
    )
    install.add_argument("--name", default="gpumem", type=kernel_name, help="the kernel's name")
    install.add_argument(
        "--env",
        action="append",
        default=[],
        type=variable,
        metavar="NAME=VALUE",
        help="a variable to set in the kernel",
    )
    arguments = parser.parse_args()
    try:
        install_kernel(arguments.name, dict(arguments.env))
    except (command.Failure, OSError) as failure:
        parser.exit(2, f"gpumem: {failure}\n")


if __name__ == "__main__":
    main()
