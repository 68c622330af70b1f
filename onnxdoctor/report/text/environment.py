"""The report of `env`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from onnxdoctor.report.terminal import Page

if TYPE_CHECKING:
    from onnxdoctor.commands.env import Environment


def write_environment(page: Page, found: "Environment") -> None:
    rows: dict[str, Sequence[str | None]] = {
        "system": [found.platform],
        "packages": [", ".join(f"{name} {version}" for name, version in found.versions.items())],
        "onnxruntime": [found.onnxruntime],
        "TensorRT": found.tensorrt,
        "trtexec": [found.trtexec],
        "GPU": found.gpus,
        "config": [found.config],
        "target": [f"{target.name} ({target.reason})" for target in found.targets],
    }
    for label, values in rows.items():
        for value in values or [None]:
            page.paragraph(
                (f"{label:<13}", "bold"), text=value or "none", style="" if value else "dim"
            )
    for advice in found.advice:
        page.gap()
        page.paragraph(("note", "note"), ": ", text=advice)
