"""Bring onnxdoctor/targets/operators.json and plugins.json up to date for one release.

    python scripts/update_targets.py 10.1 --parser PATH/onnx-tensorrt   # read its operators
    python scripts/update_targets.py rtx --installed   # measure its operators and plugins

The release needs a row in onnxdoctor/targets/history.py first. PATH is a git clone.
"""

import argparse
import importlib
import json
import re
import subprocess
from pathlib import Path
from typing import Any

from onnxdoctor import targets
from onnxdoctor.targets.history import HISTORY
from onnxdoctor.targets.ranges import to_spec

TABLES = Path(targets.__file__).parent

# Importers that stand for no operator.
NO_OPERATORS = {"FallbackPluginImporter", "LocalFunctionImporter", "Placeholder"}
# The TensorRT-RTX parser claims these, yet builds none of their conformance models without a GPU:
# NonMaxSuppression has no kernel, RoiAlign needs a CUDA driver, the others want a missing plugin.
RTX_CLAIMS_ONLY = {
    "CausalConvWithState",
    "GroupQueryAttention",
    "LinearAttention",
    "MatMulNBits",
    "NonMaxSuppression",
    "NonZero",
    "QMoE",
    "RoiAlign",
}


def run_git(repository: Path, *arguments: str) -> str:
    command = ["git", "-C", str(repository), *arguments]
    return subprocess.run(command, capture_output=True, check=True).stdout.decode(errors="replace")


def read_parser_operators(repository: Path, commit: str) -> set[str]:
    """Those with an importer, less those that are registered only to be rejected."""
    files = run_git(repository, "ls-tree", "--name-only", commit).split()
    wanted = [name for name in files if re.search(r"op_?(importers|checkers)\.cpp", name, re.I)]
    source = "\n".join(run_git(repository, "show", f"{commit}:{name}") for name in wanted)
    imported = re.findall(r"^DEFINE_BUILTIN_OP_IMPORTER\((\w+)\)", source, re.M)
    rejected = re.findall(r"^DEFINE_OP_CHECKER\((\w+)\)\s*{\s*STATIC_CHECK\(\s*false", source, re.M)
    return set(imported) - set(rejected) - NO_OPERATORS


def measure_installed(release: str) -> tuple[set[str], set[tuple[str, str]]]:
    """Ask the installed TensorRT about every operator name that ONNX or onnxruntime has."""
    import onnx
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    rtx = release in targets.RTX
    trt = importlib.import_module("tensorrt_rtx" if rtx else "tensorrt")
    if targets.find_release(trt.__version__, rtx=rtx) != release:
        raise SystemExit(f"The installed version is {trt.__version__}, not {release}.")
    logger = trt.Logger(trt.Logger.ERROR)
    trt.init_libnvinfer_plugins(logger, "")
    builder = trt.Builder(logger)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, logger)
    names = {schema.name for schema in [*onnx.defs.get_all_schemas(), *get_all_operator_schema()]}
    operators = set(filter(parser.supports_operator, names | set(targets.load_operators())))
    creators = trt.get_plugin_registry().all_creators
    plugins = {(creator.name, creator.plugin_version) for creator in creators}
    internal = {plugin for plugin in plugins if plugin[0].startswith("Myelin")}
    return operators - (RTX_CLAIMS_ONLY if rtx else set()), plugins - internal


def update_rows(
    table: dict[Any, targets.Releases], release: str, present: set[Any]
) -> dict[Any, str]:
    rows = {}
    for key in sorted(table.keys() | present):
        chosen = table.get(key, targets.NONE) - {release} | ({release} if key in present else set())
        if chosen:
            rows[key] = to_spec(chosen)
    return rows


def write(name: str, rows: dict[str, Any]) -> None:
    """One row a line, so that a diff can be read."""
    lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(row)}" for key, row in rows.items())
    (TABLES / name).write_text(f"{{\n{lines}\n}}\n", newline="\n")


def write_operators(release: str, present: set[str]) -> None:
    write("operators.json", update_rows(dict(targets.load_operators()), release, present))


def write_plugins(release: str, present: set[tuple[str, str]]) -> None:
    table = {
        (name, version): chosen
        for name, versions in targets.load_plugins().items()
        for version, chosen in versions.items()
    }
    rows: dict[str, dict[str, str]] = {}
    for (name, version), chosen in update_rows(table, release, present).items():
        rows.setdefault(name, {})[version] = chosen
    write("plugins.json", rows)


def main() -> None:
    options = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    options.add_argument("release", choices=targets.RELEASES, metavar="RELEASE")
    options.add_argument("--parser", type=Path, help="a clone of onnx/onnx-tensorrt")
    options.add_argument("--installed", action="store_true", help="measure the installed TensorRT")
    given = options.parse_args()
    if given.parser:
        commit = next((row.commit for row in HISTORY if row.name == given.release), "")
        if not commit:
            options.error(f"history.py gives no commit of the parser for {given.release}")
        write_operators(given.release, read_parser_operators(given.parser, commit))
    if given.installed:
        operators, plugins = measure_installed(given.release)
        write_operators(given.release, operators)
        write_plugins(given.release, plugins)


if __name__ == "__main__":
    main()
