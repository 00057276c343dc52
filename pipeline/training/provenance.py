"""The git commit and library versions that a training record stores."""

import platform
import subprocess
from functools import cache
from importlib.metadata import version


def get_git_commit() -> str | None:
    """Return the hash of HEAD, or None if git is not installed or there is no commit."""
    try:
        process = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, check=True)
    except OSError, subprocess.CalledProcessError:
        return None
    return process.stdout.decode().strip()


@cache
def get_library_versions() -> dict[str, str]:
    libraries = ("torch", "torchvision", "timm", "albumentations", "numpy", "pillow")
    return {"python": platform.python_version()} | {name: version(name) for name in libraries}
