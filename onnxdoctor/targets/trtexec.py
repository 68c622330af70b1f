"""The trtexec command that builds a model, in the flags of each release.

Read from samples/common/sampleOptions.cpp of NVIDIA/TensorRT, v7.0.0 to v11.1. An unknown flag is
fatal. TensorRT-RTX calls the program tensorrt_rtx; it is not in the wheels, so we never ran it.
"""

from collections.abc import Mapping, Sequence

from onnxdoctor.errors import UsageError
from onnxdoctor.targets.ranges import RTX, releases

# Sizes by input name, by bound: "min", "opt" and "max".
Bounds = Mapping[str, Mapping[str, Sequence[int]]]

_FLAGS = {
    "--buildOnly": "7.0-8.6",
    "--explicitBatch": "7.0-8.6",
    "--fp16": "7.0-10.16",
    "--int8": "7.0-10.16",
    "--memPoolSize": "8.4-, rtx",
    "--plugins": "7.0-",
    "--skipInference": "8.6-, rtx",
    "--staticPlugins": "8.6-, rtx",
    "--stronglyTyped": "10.0-",
    "--workspace": "7.0-8.6",
}

# These give the builder 16 MiB unless told otherwise, too little for many layers.
_SMALL_WORKSPACE = releases("7.0-8.2")
_ROOMY_WORKSPACE_MIB = 1024


def has_flag(release: str, flag: str) -> bool:
    """Whether the release accepts one of the flags that came or went."""
    return release in releases(_FLAGS[flag])


def build_arguments(
    release: str,
    model: str,
    *,
    engine: str | None = None,
    bounds: Bounds | None = None,
    plugins: Sequence[str] = (),
    fp16: bool = False,
    int8: bool = False,
    build_only: bool = False,
) -> list[str]:
    """The program's name and its arguments, unquoted.

    `plugins` are libraries. `fp16` and `int8` say that the model itself computes in that type.
    """

    def newest(*flags: str) -> str:
        return next(flag for flag in flags if has_flag(release, flag))

    arguments = ["tensorrt_rtx" if release in RTX else "trtexec", f"--onnx={model}"]
    if engine is not None:
        arguments.append(f"--saveEngine={engine}")
    if release in releases("7.0-7.2"):
        arguments.append("--explicitBatch")
    if release in _SMALL_WORKSPACE:
        arguments.append(f"--workspace={_ROOMY_WORKSPACE_MIB}")
    arguments += _profile_arguments(bounds or {})
    arguments += _precision_arguments(release, fp16=fp16, int8=int8)
    arguments += [f"{newest('--staticPlugins', '--plugins')}={library}" for library in plugins]
    if build_only:
        arguments.append(newest("--skipInference", "--buildOnly"))
    return arguments


def shapes_value(sizes: Mapping[str, Sequence[int]]) -> str:
    """The value of --shapes and its kin: `'input:0':1x3x8x8,mask:1x8`."""
    entries = []
    for name, shape in sizes.items():
        if "," in name or "'" in name:
            raise UsageError(
                f"trtexec cannot be given a shape for the input {name!r}, because it splits its "
                "arguments at commas and quotes. Rename the input."
            )
        # 7.0 needs these quotes to reach the program. Later releases take them off.
        label = f"'{name}'" if ":" in name else name
        entries.append(f"{label}:{'x'.join(map(str, shape)) or 'scalar'}")
    return ",".join(entries)


def _profile_arguments(bounds: Bounds) -> list[str]:
    return [f"--{bound}Shapes={shapes_value(sizes)}" for bound, sizes in bounds.items() if sizes]


def _precision_arguments(release: str, *, fp16: bool, int8: bool) -> list[str]:
    if not (fp16 or int8) or not has_flag(release, "--fp16"):
        return []  # From 11.0 on, and in RTX, precision comes from the model alone.
    if has_flag(release, "--stronglyTyped"):
        return ["--stronglyTyped"]  # Unlike --fp16, this keeps the model's FP32 nodes in FP32.
    return [flag for flag, wanted in (("--fp16", fp16), ("--int8", int8)) if wanted]
