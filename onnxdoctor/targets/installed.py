"""Which TensorRT is installed, from the names of package metadata folders.

Importing TensorRT takes a second, and importlib.metadata alone as long as checking a small model.
"""

import os
import re
import sys
from typing import NamedTuple

from onnxdoctor.targets.history import NEWEST_RTX
from onnxdoctor.targets.ranges import MAINLINE, RTX, in_order

_METADATA = re.compile(
    r"(?P<package>(?:nvidia_)?tensorrt(?P<rtx>_rtx)?(?:_cu\d+)?(?:_bindings)?)"
    r"-(?P<version>\d{1,2}\.\d+[^-]*?)(?:-py[\d.]+)?\.(?:dist|egg)-info",
    re.IGNORECASE,
)
# nvidia-tensorrt 99.0.0 is an empty package that points to tensorrt.
_PLACEHOLDER = "99."


class Installation(NamedTuple):
    package: str
    version: str
    rtx: bool

    @property
    def product(self) -> str:
        return f"TensorRT{'-RTX' if self.rtx else ''} {self.version}"

    @property
    def release(self) -> str:
        return release_of(self.version, rtx=self.rtx)


def installations() -> list[Installation]:
    """The mainline TensorRT and then the TensorRT-RTX that `import` would find, if any."""
    found: dict[bool, Installation] = {}
    for folder in sys.path:
        try:
            names = os.listdir(folder or ".")  # noqa: PTH208  Path objects cost 10 times as much.
        except OSError:
            continue
        for match in sorted(filter(None, map(_METADATA.fullmatch, names)), key=lambda m: m[0]):
            if not match["version"].startswith(_PLACEHOLDER):
                rtx = bool(match["rtx"])
                package = match["package"].replace("_", "-")
                found.setdefault(rtx, Installation(package, match["version"], rtx))
    return [found[rtx] for rtx in (False, True) if rtx in found]


def release_of(version: str, *, rtx: bool = False) -> str:
    """The release that stands for a version such as "8.6.1": its own, else the nearest older."""
    wanted = numbers(version)
    if wanted[0] == 9 and not rtx:
        return "10.0"  # The 9.x previews already had native INT64 and the parser of 10.0.
    known = in_order(RTX if rtx else MAINLINE)
    older = [name for name in known if numbers(NEWEST_RTX if name == "rtx" else name) <= wanted]
    return older[-1] if older else known[0]


def numbers(version: str) -> tuple[int, ...]:
    """The major and minor number."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])
