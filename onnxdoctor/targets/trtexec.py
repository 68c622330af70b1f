"""The trtexec command that builds a model, in the flags of each release.

An unknown flag is fatal. TensorRT-RTX calls the program tensorrt_rtx; it is not in the wheels, so
its command was never run.
"""

from collections.abc import Mapping, Sequence

from onnxdoctor.errors import UsageError
from onnxdoctor.targets.capabilities import releases_with
from onnxdoctor.targets.ranges import RTX

# Shapes by input name, by bound: "min", "opt" and "max".
Bounds = Mapping[str, Mapping[str, Sequence[int]]]

_FLAGS = {
    "--fp16": releases_with("trtexec-precision-flags"),
    "--skipInference": releases_with("trtexec-skip-inference"),
    "--staticPlugins": releases_with("trtexec-static-plugins"),
    "--stronglyTyped": releases_with("trtexec-strongly-typed"),
}


def has_flag(release: str, flag: str) -> bool:
    """Whether the release accepts one of the flags that came or went."""
    return release in _FLAGS[flag]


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
    arguments = ["tensorrt_rtx" if release in RTX else "trtexec", f"--onnx={model}"]
    if engine is not None:
        arguments.append(f"--saveEngine={engine}")
    if release in releases_with("trtexec-needs-explicit-batch"):
        arguments.append("--explicitBatch")
    if release not in releases_with("trtexec-large-default-workspace"):
        arguments.append("--workspace=1024")  # in MiB; the default is too little for many layers
    for bound, shapes in (bounds or {}).items():
        if shapes:
            arguments.append(f"--{bound}Shapes={format_shapes(shapes)}")
    # Without these flags, precision comes from the model alone.
    if (fp16 or int8) and has_flag(release, "--fp16"):
        if has_flag(release, "--stronglyTyped"):  # unlike --fp16, it keeps FP32 nodes in FP32
            arguments.append("--stronglyTyped")
        else:
            arguments += [flag for flag, wanted in (("--fp16", fp16), ("--int8", int8)) if wanted]
    plugin_flag = "--staticPlugins" if has_flag(release, "--staticPlugins") else "--plugins"
    arguments += [f"{plugin_flag}={library}" for library in plugins]
    if build_only:
        can_skip = has_flag(release, "--skipInference")
        arguments.append("--skipInference" if can_skip else "--buildOnly")
    return arguments


def format_shapes(shapes: Mapping[str, Sequence[int]]) -> str:
    """The value of --shapes, --minShapes and so on: `'input:0':1x3x8x8,mask:1x8`."""
    entries = []
    for name, shape in shapes.items():
        if "," in name or "'" in name:
            raise UsageError(
                f"trtexec cannot be given a shape for the input {name!r}, because it splits its "
                "arguments at commas and quotes. Rename the input."
            )
        # 7.0 needs these quotes to reach the program. Later releases take them off.
        label = f"'{name}'" if ":" in name else name
        entries.append(f"{label}:{'x'.join(map(str, shape)) or 'scalar'}")
    return ",".join(entries)
