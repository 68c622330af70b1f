"""Fuzz `check` and `fix` with models that parse but make no sense.

    python -m benchmarks.fuzz_check [--cases 5000] [--seed 0] [FOLDER ...]

Each case is a rule's fixture, or a model under FOLDER, with a node, an attribute, a type or a
constant changed at random. A case may end in any verdict, but not in a bug of ours. Exits 1 if one
does; a crash or a hang ends the run, with its seed and the stack on standard error.
"""

import argparse
import faulthandler
import random
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxdoctor.commands.check import check_model
from onnxdoctor.commands.fix import Validation, fix_model
from onnxdoctor.config.options import parse_options
from onnxdoctor.errors import OnnxDoctorError, describe_bug
from onnxdoctor.io import find_models, read
from onnxdoctor.io.tensors import walk_tensors
from onnxdoctor.passes.pipeline import FixFlags

FIXTURES = Path(__file__).parents[1] / "fixtures"
NUMBERS = (0, 0, 1, -1, 2, 3, -7, 100, 2**31, 2**62, -(2**63))
SECONDS_TO_HANG = 60


def _graphs(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    graphs = [model.graph]
    for graph in graphs:
        graphs += [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    return graphs


def _change_edges(model: onnx.ModelProto, graph: onnx.GraphProto, rng: random.Random) -> None:
    node = rng.choice(graph.node)
    names = rng.choice([node.input, node.input, node.output])
    known = ["", "", "ghost", *(name for other in graph.node for name in other.input)]
    start = rng.randint(0, len(names))
    kept = list(names)
    kept[start : start + rng.choice([0, 1, 9])] = rng.sample(known, rng.randint(0, 1))
    names[:] = kept


def _change_attribute(model: onnx.ModelProto, graph: onnx.GraphProto, rng: random.Random) -> None:
    node = rng.choice(graph.node)
    known = (
        list(onnx.defs.get_schema(node.op_type).attributes) if onnx.defs.has(node.op_type) else []
    )
    name = rng.choice([*known, *(attribute.name for attribute in node.attribute)])
    old = next((attribute for attribute in node.attribute if attribute.name == name), None)
    if old is not None and old.ints and rng.random() < 0.6:
        old.ints[rng.randrange(len(old.ints))] = rng.choice(NUMBERS)
        return
    if old is not None:
        node.attribute.remove(old)
    numbers = rng.choices(NUMBERS, k=rng.randint(1, 4))
    value = rng.choice([None, numbers[0], numbers[0], numbers, float("nan"), b"\xff", [b"x"]])
    if value is not None:
        node.attribute.append(helper.make_attribute(name, value))


def _change_type(model: onnx.ModelProto, graph: onnx.GraphProto, rng: random.Random) -> None:
    value = rng.choice([*graph.input, *graph.input, *graph.output])
    declared, change = value.type.tensor_type, rng.randrange(6)
    if change == 0:
        declared.elem_type = rng.choice([*range(27), 99, -1])
    elif change == 1:
        rng.choice([lambda: declared.ClearField("shape"), lambda: value.ClearField("type")])()
    elif change == 2:
        declared.shape.dim.add(dim_value=rng.choice(NUMBERS))
    elif change == 3:
        del declared.shape.dim[rng.randrange(3) :]
    elif change == 4:
        rng.choice(declared.shape.dim).dim_value = rng.choice(NUMBERS)
    else:
        rng.choice(declared.shape.dim).dim_param = "n"


def _change_constant(model: onnx.ModelProto, graph: onnx.GraphProto, rng: random.Random) -> None:
    tensor = rng.choice(list(walk_tensors(model)))
    dtype = rng.choice([helper.tensor_dtype_to_np_dtype(tensor.data_type)] * 4 + [np.float32, bool])
    shape = rng.choice([tuple(tensor.dims)] * 4 + [(), (0,), (1,), (3,), (2, 2)])
    values = np.resize(rng.choices(NUMBERS, k=4), shape)
    if np.dtype(dtype).kind != "O":
        with np.errstate(all="ignore"):
            tensor.CopyFrom(numpy_helper.from_array(values.astype(dtype), tensor.name))


def _change_operator(model: onnx.ModelProto, graph: onnx.GraphProto, rng: random.Random) -> None:
    if rng.random() < 0.5:
        rng.choice(model.opset_import).version = rng.choice([*range(1, 27), *NUMBERS])
    else:
        names = sorted(schema.name for schema in onnx.defs.get_all_schemas())
        rng.choice(graph.node).op_type = rng.choice(names)


def _drop_part(model: onnx.ModelProto, graph: onnx.GraphProto, rng: random.Random) -> None:
    parts = rng.choice([graph.node, graph.input, graph.output, graph.initializer])
    del parts[rng.choice(range(len(parts)))]


CHANGES = (
    *(_change_edges, _change_attribute, _change_type, _change_constant) * 2,
    _change_operator,
    _drop_part,
)


def make_case(seed: int, originals: Sequence[Path]) -> onnx.ModelProto:
    rng = random.Random(seed)
    file = read(rng.choice(originals))
    model, left = file.filled(file.proto), rng.randint(1, 2)
    while left:
        try:
            rng.choice(CHANGES)(model, rng.choice(_graphs(model)), rng)
            left -= 1
        except IndexError:  # the model has nothing of that kind
            pass
    return model


def find_bugs(model: onnx.ModelProto, output: Path, seed: int) -> Iterator[str]:
    findings = check_model(model, parse_options(target=["all"])).findings
    yield from (f.message for f in findings if f.rule == "internal-error")
    options = parse_options(target=[("rtx", "7.2", "8.6")[seed % 3]])
    try:
        result = fix_model(
            model, output, options, FixFlags(fold=seed % 2 > 0), Validation(False, False)
        )
    except OnnxDoctorError:
        return
    except Exception as error:
        yield f"fix raised {describe_bug(error)}"
        return
    yield from (f.message for f in result.remaining.findings if f.rule == "internal-error")


def fuzz(seeds: range, originals: Sequence[Path], folder: Path) -> dict[str, list[int]]:
    """Each bug's message, with the seeds that show it."""
    bugs = defaultdict(list)
    for seed in seeds:
        for bug in set(find_bugs(make_case(seed, originals), folder / "fixed.onnx", seed)):
            bugs[bug].append(seed)
    return bugs


def fixtures() -> list[Path]:
    return sorted(FIXTURES.glob("*/*.onnxtxt"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="*", metavar="FOLDER")
    parser.add_argument("--cases", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0, help="the first case")
    arguments = parser.parse_args()
    originals = find_models(arguments.folders) if arguments.folders else fixtures()
    faulthandler.enable()
    failed = 0
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(arguments.seed, arguments.seed + arguments.cases):
            print(f"seed {seed}", end="\r", file=sys.stderr, flush=True)
            faulthandler.dump_traceback_later(SECONDS_TO_HANG, exit=True)
            bugs = fuzz(range(seed, seed + 1), originals, Path(folder))
            failed += bool(bugs)
            for bug in bugs:
                print(f"seed {seed}: {bug}")
    print(f"{failed:,} of {arguments.cases:,} cases ended in a bug")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
