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

_BY_NAME = {to_alias(release.name): release for release in HISTORY}


def max_opset(release: str) -> int:
    """The newest opset that the release documents."""
    return _BY_NAME[release].max_opset


def evidence(release: str) -> str:
    """How we know the release: "measured on ..." or "read from ..."."""
    return _BY_NAME[release].evidence


@cache
def operators() -> Mapping[str, Releases]:
    """Every operator that some release builds, at least in some forms."""
    return {name: releases(spec) for name, spec in _table("operators.json").items()}


@cache
def plugins() -> Mapping[str, Mapping[str, Releases]]:
    """The plugins that come with TensorRT, by name and then by version."""
    return {
        name: {version: releases(spec) for version, spec in versions.items()}
        for name, versions in _table("plugins.json").items()
    }


def releases_with_operator(op: str) -> Releases:
    """No domain is asked for, because the parsers look an operator up by its name alone."""
    return operators().get(op, NONE)


def releases_with_plugin(name: str, version: str | None = None) -> Releases:
    """The releases that come with this plugin, in one version or in any."""
    versions = plugins().get(name, {})
    return NONE.union(*versions.values()) if version is None else versions.get(version, NONE)


def _table(name: str) -> dict[str, Any]:
    return dict(json.loads(Path(__file__).with_name(name).read_bytes()))
