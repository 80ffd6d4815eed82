"""Downloads the wheels that a cluster's image may lack."""

import os
import platform
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from nlptrials import console
from nlptrials.errors import UserError

IMAGE_PYTHON = "3.11"  # That of the default image, and of docker/Dockerfile.
GLIBC_MINORS = range(17, 32)  # Ubuntu 20.04 and Debian 11 have glibc 2.31.


def download_wheels(requirements: str, folder: Path) -> None:
    """Everything but torch, which takes gigabytes and has to match the image's CUDA."""
    lines = filter(None, (line.partition("#")[0].strip() for line in requirements.splitlines()))
    wanted = [line for line in lines if not re.match(r"torch(?![\w-])", line)]
    machine = platform.machine() if sys.platform == "linux" else "x86_64"
    tags = ["manylinux1", "manylinux2010", "manylinux2014"]
    tags += [f"manylinux_2_{minor}" for minor in GLIBC_MINORS]
    environment = {
        "PIP_PYTHON_VERSION": IMAGE_PYTHON,
        "PIP_PLATFORM": " ".join(f"{tag}_{machine}" for tag in reversed(tags)),
        **os.environ,
    }
    python = environment["PIP_PYTHON_VERSION"]
    console.say(f"Downloading wheels for Python {python} on Linux")
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary", ":all:"]
    command += ["--dest", str(folder), "--constraint", "/dev/stdin", *wanted]
    names = {found.name for found in metadata.distributions() if found.name}
    installed = "\n".join(f"{name}=={metadata.version(name)}" for name in sorted(names))
    # This machine's versions, if the cluster's Python has wheels of them all.
    for pins in (installed, ""):
        done = subprocess.run(command, input=pins, env=environment, capture_output=True, text=True)
        if done.returncode == 0:
            if not pins:
                console.warn("The wheels are the newest that fit, not this machine's versions.")
            return
    reason = "\n".join(done.stderr.strip().splitlines()[-5:])
    raise UserError(
        f"pip could not download the wheels:\n{reason}\n"
        "Run the command where pip is installed and reaches a package index."
    )
