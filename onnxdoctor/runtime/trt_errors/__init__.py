"""TensorRT's errors, from its Python bindings or from a log: text, to messages, to nodes.

Only `nodes` imports onnx. The worker that builds uses the rest, and must start fast.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class BuildError:
    message: str
    node: str | None

    def __iter__(self) -> Iterator[Any]:
        return iter((self.message, self.node))


def generalize(message: str) -> str:
    """The start of a message, without what varies with the model: numbers and fused nodes."""
    return re.sub(r"ForeignNode\[.*\]|\[[-\d, ]*\]|\d+", "", message)[:200]
