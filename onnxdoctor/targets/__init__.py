"""What each TensorRT release accepts, as data. Imports neither numpy nor onnx."""

from onnxdoctor.targets.capabilities import releases_with, releases_without
from onnxdoctor.targets.installed import Installation, installations, release_of
from onnxdoctor.targets.ranges import (
    ALL,
    MAINLINE,
    NEWEST_MAINLINE,
    NONE,
    RELEASES,
    RTX,
    Releases,
    describe,
    in_order,
    releases,
)
from onnxdoctor.targets.resolve import JETPACK, Target, resolve_targets, target_names
from onnxdoctor.targets.support import (
    NEWEST_OPSET,
    max_opset,
    operators,
    plugins,
    releases_with_operator,
    releases_with_plugin,
)

__all__ = [
    "ALL",
    "JETPACK",
    "MAINLINE",
    "NEWEST_MAINLINE",
    "NEWEST_OPSET",
    "NONE",
    "RELEASES",
    "RTX",
    "Installation",
    "Releases",
    "Target",
    "describe",
    "in_order",
    "installations",
    "max_opset",
    "operators",
    "plugins",
    "release_of",
    "releases",
    "releases_with",
    "releases_with_operator",
    "releases_with_plugin",
    "releases_without",
    "resolve_targets",
    "target_names",
]
