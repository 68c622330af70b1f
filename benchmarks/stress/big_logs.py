"""Long logs, for measuring the time and memory of `explain`.

    python -m benchmarks.stress.big_logs FOLDER NAME

NAME is a kind and a size, such as verbose_100mb, and the log is FOLDER/NAME.log. In each, the root
error comes two thirds of the way in. It has the cause `CAUSE`, but for parser_errors.
"""

import itertools
import random
import string
import sys
from pathlib import Path

CAUSE = "no-implementation"

_COMMAND = "TensorRT.trtexec [TensorRT v100300] # trtexec --onnx=small.onnx --verbose"
_ROOT = (
    "[E] Error[10]: IBuilder::buildSerializedNetwork: Error Code 10: Internal Error "
    "(Could not find any implementation for node /head/Conv.)"
)
_END = ["[E] Engine could not be created from network", "[E] Building engine failed"]


def _name_layer(rng):
    part = rng.choice(["attn/q_proj", "attn/k_proj", "attn/out", "mlp/fc1", "mlp/fc2", "norm"])
    return f"/layers.{rng.randrange(5000)}/{part}/{rng.choice(['MatMul', 'Add', 'Mul'])}"


def verbose(rng):
    layer = _name_layer(rng)
    yield f"[V] [TRT] --------------- Timing Runner: {layer} (CaskGemmConvolution[0x80000002])"
    for _ in range(6):
        tile = f"{rng.choice([32, 64, 128])}x{rng.choice([32, 64, 256])}"
        kernel = f"sm80_xmma_gemm_f16f16_{rng.choice(['nn', 'tn'])}_tilesize{tile}"
        tactic = f"{rng.getrandbits(64):#018x} Time: {rng.random():.6g}"
        yield f"[V] [TRT] Tactic Name: {kernel} Tactic: {tactic}"
    yield f"[V] [TRT] Fastest Tactic: {rng.getrandbits(64):#018x} Time: {rng.random():.6g}"


def warnings(rng):
    layer = _name_layer(rng)
    yield f"[W] [TRT] Missing scale and zero-point for tensor {layer}_output_0, expect fall back"
    yield f"[W] [TRT] - {rng.randrange(10**6)} weights are affected: Detected subnormal FP16 values"
    yield f"[W] [TRT] Layer {layer} was given {rng.randrange(10**6)} streams"


def errors(rng):
    size, tactic = rng.randrange(10**9), f"{rng.getrandbits(64):#018x}"
    yield f"[E] [TRT] Error Code: 9: Skipping tactic {tactic} due to exception of {size} bytes"
    yield f"[E] request {size} for {_name_layer(rng)} was dropped"


def parser_errors(rng):
    layer, index = _name_layer(rng), rng.randrange(10**7)
    place = "[E] [TRT] ModelImporter.cpp:949:"
    yield f'{place} While parsing node number {index} [Blur -> "{layer}_output_0"]:'
    yield f'{place} --- Begin node ---\ninput: "x"\nname: "{layer}"\nop_type: "Blur"\n'
    yield f"{place} --- End node ---"
    yield f"{place} ERROR: onnxOpCheckers.cpp:981 In function checkFallbackPluginImporter:\n" + (
        '[6] creator && "Plugin not found, are the plugin name, version, and namespace correct?"'
    )


def program(rng):
    """A program's own short lines, with no severity."""
    yield f"frame {rng.randrange(10**7)}: {rng.randrange(40)} boxes"


def names(rng):
    """No two lines are alike."""
    words = ("".join(rng.choices(string.ascii_letters, k=rng.randint(2, 9))) for _ in range(12))
    yield rng.choice(["[V] ", "[W] ", ""]) + "".join(word + rng.choice("  /,") for word in words)


def progress(rng):
    yield f"{rng.randrange(100)}%|█████     | {rng.randrange(10**6)}/1000000 [00:12<00:12]\r"


def one_line(rng):
    yield "".join(f"{rng.random():.6f}, " for _ in range(100))


def runs(rng):
    yield f"&&&& RUNNING {_COMMAND}"
    yield from itertools.chain(verbose(rng), warnings(rng))
    yield f"&&&& PASSED {_COMMAND}"


# kind: (lines, encoding, line end)
KINDS = {
    each.__name__: (each, "utf-8", "\n")
    for each in (verbose, warnings, errors, parser_errors, program, names, progress, one_line, runs)
}
KINDS |= {"crlf": (warnings, "utf-8", "\r\n"), "utf16": (verbose, "utf-16", "\r\n")}
LOGS = {f"{kind}_{size}mb": (kind, size * 10**6) for kind in KINDS for size in (10, 100)}


def write(folder, name):
    return write_kind(folder / f"{name}.log", *LOGS[name])


def write_kind(path, kind, size):
    make_lines, encoding, line_end = KINDS[kind]
    rng, seconds = random.Random(0), itertools.count()
    with path.open("w", encoding=encoding, newline=line_end) as log:

        def add(lines):
            time = "[05/17/2025-{:02}:{:02}:00] ".format(*divmod(next(seconds) // 500 % 1440, 60))
            end = "" if make_lines in (progress, one_line) else "\n"
            log.writelines(time * line.startswith("[") + line + end for line in lines)

        def fill(share):
            while log.buffer.tell() < size * share:
                for _ in range(50):
                    add(make_lines(rng))
            log.write("\n")

        start = f"&&&& RUNNING {_COMMAND}\n"
        log.write(start * (make_lines is not runs))
        fill(2 / 3)
        log.write(start * (make_lines is runs) + f"{_ROOT}\n")
        fill(1)
        if make_lines is not runs:
            log.write("\n".join([*_END, f"&&&& FAILED {_COMMAND}\n"]))
    return path


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    write(folder, sys.argv[2])
