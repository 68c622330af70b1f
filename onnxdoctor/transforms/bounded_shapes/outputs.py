"""The model's outputs: cut to their true length at the very end, or padded to a fixed one."""

from typing import NamedTuple

from onnx import ValueInfoProto

from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import dims, edit, static_outputs, types
from onnxdoctor.ir.facts import Fact
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.targets import RTX, Releases
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.bounded_shapes.axes import Axis
from onnxdoctor.transforms.bounded_shapes.padder import Padded, Padder
from onnxdoctor.transforms.data_dependent_shapes import WITHOUT_DATA_SIZES, keep_off_host
from onnxdoctor.transforms.inputs import redeclare_output

COUNT, FLAG = "num_detections", "nms_bound_exceeded"


class Result(NamedTuple):
    """What takes the place of one output."""

    tensor: Tensor
    padding: tuple[int, Axis] | None = None  # of a static output
    is_cut: bool = False


def finish_output(p: Padder, output: Tensor, targets: Releases) -> Result:
    x = p.read(output)
    for number in list(x.axes):
        size = (output.shape or [None] * x.rank)[number]
        if isinstance(size, int):
            x = p.move(x, number, p.axes.whole(size))
    if p.static_rows and any(map(dims.depends_on_data, x.tensor.shape or ())):
        raise CannotFix(f"the shape of '{output.name}' depends on data, and nothing bounds it")
    if not x.axes:
        return Result(x.tensor)
    if p.static_rows:
        require(len(x.axes) == 1, f"the output '{output.name}' has several data-dependent axes")
        return _pad(p, x, *next(iter(x.axes.items())), p.static_rows)
    if targets & WITHOUT_DATA_SIZES:
        raise CannotFix(
            f"the output '{output.name}' has a data-dependent shape, which needs TensorRT 8.5 or "
            "later; give --static-outputs N"
        )
    for number, axis in x.axes.items():
        x = Padded(_cut(p, x, number, axis, targets), x.axes)
    return Result(x.tensor, is_cut=True)


def _pad(p: Padder, x: Padded, number: int, axis: Axis, rows: int) -> Result:
    def make() -> Axis:
        return p.axes.prefix(p.b.constant([rows]), h.at_most(p.b, axis.count, rows))

    target = p.axes.once(("output", axis), make)
    return Result(p.fill(p.move(x, number, target), 0), (number, target))


def _cut(p: Padder, x: Padded, number: int, axis: Axis, targets: Releases) -> Tensor:
    """Mainline TensorRT documents NonZero as a source of shapes, and TensorRT-RTX lacks it."""
    b = p.b
    if not targets <= RTX:
        places = p.axes.once(("cut", axis), lambda: h.squeeze(b, b.NonZero(axis.mask), 0))
        return b.Gather(x.tensor, places, axis=number)
    count = p.axes.once(("cut", axis), lambda: keep_off_host(b, axis.count))
    compact = p.move(x, number, axis if axis.is_prefix else p.axes.prefix(axis.length, axis.count))
    return h.take(b, compact.tensor, number, 0, count)


def replace_outputs(p: Padder, results: dict[Tensor, Result], bound: str) -> None:
    """The outputs keep their names and order. Counts and the flag follow them."""
    b, counts = p.b, dict[Axis, Tensor]()
    padded = {result.padding[1] for result in results.values() if result.padding}
    for output, result in results.items():
        if producer := output.producer:
            spare = Tensor(b.model.unique_name(output.name), b.graph)
            producer.outputs[producer.outputs.index(output)] = spare
            edit.redirect(output, spare)
        Node(b.graph, "Identity", [result.tensor], [output], {}, b.model.unique_name(output.name))
        output.fact = result.tensor.fact
        if result.padding:
            number, axis = result.padding
            name = COUNT if p.suppressions and len(padded) == 1 else f"{output.name}_count"
            counts[axis] = counts.get(axis) or _add_output(p, name, axis.count)
            output.declared = output.declared or ValueInfoProto()
            redeclare_output(output)
            static_outputs.mark_padded(
                output.declared, static_outputs.Padding(number, counts[axis].name)
            )
    if flags := [kept.exceeded for kept in p.suppressions if kept.exceeded]:
        raised = flags[0]
        for flag in flags[1:]:
            raised |= flag
        declared = _add_output(p, FLAG, b.Where(raised, b.constant([1]), 0)).declared
        assert declared is not None
        static_outputs.mark_bound(declared, bound)


def _add_output(p: Padder, name: str, value: Tensor) -> Tensor:
    b = p.b
    output = Tensor(b.model.unique_name(name), b.graph)
    Node(b.graph, "Cast", [value], [output], {"to": types.INT32}, b.model.unique_name(name))
    edit.declare(output, Fact(types.INT32, (1,)))
    b.graph.outputs.append(output)
    return output
