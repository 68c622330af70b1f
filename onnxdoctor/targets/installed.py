"""Which TensorRT is installed, from package metadata: importing it takes a second."""

import re
from importlib import metadata
from typing import NamedTuple

from onnxdoctor.targets.ranges import MAINLINE, RTX, in_order, to_numbered

_CUDA = ("", *(f"-cu{major}" for major in range(11, 16)))
_SUFFIXES = [cuda + part for cuda in _CUDA for part in ("", "-bindings")]


class Installation(NamedTuple):
    version: str
    rtx: bool

    @property
    def product(self) -> str:
        return f"TensorRT{'-RTX' if self.rtx else ''} {self.version}"

    @property
    def release(self) -> str:
        return find_release(self.version, rtx=self.rtx)


def list_installations() -> list[Installation]:
    """The mainline TensorRT and then the TensorRT-RTX that `import` would find, if any."""
    found = (_find_installation(rtx) for rtx in (False, True))
    return [each for each in found if each]


def _find_installation(rtx: bool) -> Installation | None:
    names = [("tensorrt-rtx" if rtx else "tensorrt") + suffix for suffix in _SUFFIXES]
    for name in names if rtx else [*names, "nvidia-tensorrt"]:
        for package in metadata.distributions(name=name):
            # nvidia-tensorrt 99.0.0 is an empty package that points to tensorrt.
            if re.match(r"(?!99)\d+\.\d", package.version or ""):
                return Installation(package.version, rtx)
    return None


def find_release(version: str, *, rtx: bool = False) -> str:
    """The release that stands for a version such as "8.6.1": its own, else the nearest older."""
    wanted = parse_version(version)
    if wanted[0] == 9 and not rtx:
        return "10.0"  # The 9.x previews already had native INT64 and the parser of 10.0.
    known = in_order(RTX if rtx else MAINLINE)
    older = [name for name in known if parse_version(to_numbered(name)) <= wanted]
    return older[-1] if older else known[0]


def parse_version(version: str) -> tuple[int, ...]:
    """The major and minor number."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])
