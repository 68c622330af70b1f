"""The opsets, operators and plugins of each release."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from onnxdoctor.targets.history import HISTORY
from onnxdoctor.targets.ranges import NONE, Releases, releases, to_alias

# The newest ONNX opset whose changes the rules and the opset lowering account for.
NEWEST_OPSET = 29

_MAX_OPSETS = {to_alias(release.name): release.max_opset for release in HISTORY}


def get_max_opset(release: str) -> int:
    """The newest opset that the release documents."""
    return _MAX_OPSETS[release]


@cache
def load_operators() -> Mapping[str, Releases]:
    """Every operator that some release builds, at least in some forms."""
    return {name: releases(spec) for name, spec in _read_table("operators.json").items()}


@cache
def load_plugins() -> Mapping[str, Mapping[str, Releases]]:
    """The plugins that come with TensorRT, by name and then by version."""
    return {
        name: {version: releases(spec) for version, spec in versions.items()}
        for name, versions in _read_table("plugins.json").items()
    }


def releases_with_operator(op: str) -> Releases:
    """No domain is asked for, because the parsers look an operator up by its name alone."""
    return load_operators().get(op, NONE)


def releases_with_plugin(name: str, version: str | None = None) -> Releases:
    """The releases that come with this plugin, in one version or in any."""
    versions = load_plugins().get(name, {})
    return NONE.union(*versions.values()) if version is None else versions.get(version, NONE)


def _read_table(name: str) -> dict[str, Any]:
    return dict(json.loads(Path(__file__).with_name(name).read_bytes()))
