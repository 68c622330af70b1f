"""`make demo`: TensorRT rejects Silero VAD, `check` names the nodes, and `fix` fixes it."""

import shlex
import subprocess
import sys
from pathlib import Path

from benchmarks import corpus
from onnxdoctor.runtime import tensorrt

INPUTS = ["--shape", "input:1x576", "--shape", "state:2x1x128", "--value", "sr=16000"]


def print_heading(text: str) -> None:
    print(f"\n=== {text}\n", flush=True)


def run_onnxdoctor(*arguments: str, expected_exit: int) -> None:
    print(f"$ onnxdoctor {shlex.join(arguments)}", flush=True)
    done = subprocess.run([sys.executable, "-m", "onnxdoctor", *arguments], check=False)
    if done.returncode != expected_exit:
        sys.exit(f"The demo expected exit code {expected_exit}, not {done.returncode}.")


def main() -> None:
    print_heading("1. Fetch Silero VAD from its makers' wheel, silero-vad 6.2.3")
    path = corpus.real("silero_vad_v6_2").path.resolve().relative_to(Path.cwd().resolve())
    model, fixed = str(path), str(Path(".cache", "silero_vad_fixed.onnx"))
    print(model)

    print_heading("2. Give it to TensorRT")
    build = tensorrt.build(model, release="rtx")
    if build.status == "not-run":
        print(f"Skipped: {build.reason}")
    else:
        print(f"{build.runtime}: {build.status}\n{build.reason}")

    print_heading("3. Ask what is wrong")
    run_onnxdoctor("check", model, "--target", "rtx", expected_exit=1)

    print_heading("4. Fix it, for chunks of 16 kHz audio")
    run_onnxdoctor("fix", model, "-o", fixed, "--target", "rtx", *INPUTS, expected_exit=0)


if __name__ == "__main__":
    main()
