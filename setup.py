"""Builds the command and the library with cargo, and installs them in bin/ and lib/.

They link to no Python, so one wheel serves every interpreter. With GLIBC set, cargo-zigbuild links
them for that version of glibc, and for the processor that MACHINE names.
"""

import json
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build import build

STAGED = Path("build/staged")
FILES = {"bin": "gpumem", "lib": "libgpumem.so"}


def machine() -> str:
    return os.environ.get("MACHINE") or platform.machine()


class Build(build):
    def run(self) -> None:
        if not shutil.which("cargo"):
            raise SystemExit("gpumem is built with Rust 1.89 or later, and cargo is not on PATH")
        glibc = os.environ.get("GLIBC")
        target = f"{machine()}-unknown-linux-gnu.{glibc}"
        how = ["zigbuild", "--target", target] if glibc else ["build"]
        command = [
            "cargo",
            *how,
            "--release",
            "--locked",
            "--message-format=json-render-diagnostics",
        ]
        messages = map(json.loads, subprocess.check_output(command).splitlines())
        STAGED.mkdir(parents=True, exist_ok=True)
        for path in (Path(name) for message in messages for name in message.get("filenames", [])):
            if path.name in FILES.values():
                shutil.copy(path, STAGED)


class Binaries(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class Wheel(bdist_wheel):
    def get_tag(self) -> "tuple[str, str, str]":
        return "py3", "none", f"linux_{machine()}"


setup(
    version=re.findall(r'^version = "(.*)"', Path("Cargo.toml").read_text(), re.MULTILINE)[0],
    packages=["gpumem"],
    package_dir={"": "python"},
    data_files=[(folder, [str(STAGED / name)]) for folder, name in FILES.items()],
    distclass=Binaries,
    cmdclass={"build": Build, "bdist_wheel": Wheel},
)
