"""How an export is meant to be run: NAME.json, and the feeds beside it."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

BOUNDS = ("min", "opt", "max")
Feed = Mapping[str, Any]
Profile = dict[str, dict[str, list[int]]]  # by bound, then by input


@dataclass
class Usage:
    profile: Profile = field(default_factory=dict)
    detections: int = 0  # the most that a detector gives for one image
    cut: list[str] = field(default_factory=list)  # the tensors that a one-stage tail starts from
    references: list[str] = field(default_factory=list)  # bounds with the framework's outputs

    def list_flags(self) -> list[str]:
        return [
            f"--{bound}-shape={name}:{'x'.join(map(str, sizes))}"
            for bound, shapes in self.profile.items()
            for name, sizes in shapes.items()
        ]

    def to_keywords(self) -> dict[str, Any]:
        return {f"{bound}_shapes": shapes for bound, shapes in self.profile.items()}

    def write(self, model: Path) -> None:
        text = json.dumps({"options": self.list_flags(), **asdict(self)})
        model.with_suffix(".json").write_text(text, encoding="utf-8")


def read_usage(model: Path) -> Usage:
    fields = json.loads(model.with_suffix(".json").read_bytes())
    del fields["options"]
    return Usage(**fields)


def locate_feed(model: Path, bound: str = "opt") -> Path:
    return model.with_suffix(".npz" if bound == "opt" else f".{bound}.npz")


def locate_reference(model: Path, bound: str) -> Path:
    return model.with_suffix(f".{bound}.outputs.npz")


def save_arrays(path: Path, arrays: Feed) -> None:
    np.savez(path, **{name: np.asarray(array) for name, array in arrays.items()})


def load_arrays(path: Path) -> dict[str, Any]:
    with np.load(path) as arrays:
        return dict(arrays)


def make_profile(**ranges: tuple[int | tuple[int, int, int], ...]) -> Profile:
    """Each dimension is a size, or its (min, opt, max)."""
    return {
        bound: {
            name: [size if isinstance(size, int) else size[index] for size in sizes]
            for name, sizes in ranges.items()
        }
        for index, bound in enumerate(BOUNDS)
    }
