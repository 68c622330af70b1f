"""Which axis of each input is the batch."""

from onnxdoctor.analysis.shape_tensors import (
    SIZED_OPERATORS,
    find_data_dependent,
    find_shape_inputs,
)
from onnxdoctor.ir import types
from onnxdoctor.ir.graph import Model, Tensor
from onnxdoctor.ir.op_traits import RECURRENT


def find_batch_axes(model: Model) -> dict[Tensor, int]:
    """The first input's first axis, and wherever the other inputs have that dimension."""
    sizing = find_shape_inputs(
        find_data_dependent([n for n in model.graph.walk() if n.op in SIZED_OPERATORS])
    )
    inputs = [tensor for tensor in model.inputs if tensor.shape and tensor not in sizing]
    if any(tensor.rank != 1 for tensor in inputs):  # then a vector of floats holds settings
        inputs = [t for t in inputs if t.rank != 1 or t.dtype not in types.FLOATS]
    inputs.sort(key=lambda tensor: tensor.rank == 1)
    axes, batch = {}, None
    for tensor in inputs:
        shape = tensor.shape or ()
        is_time_major = _is_read_by_recurrent(tensor)
        batch = shape[is_time_major] if batch is None else batch
        # A recurrent state is [layers, batch, hidden].
        for axis in (1,) if is_time_major else (0, 1) if len(shape) == 3 else (0,):
            if shape[axis] == batch:
                axes[tensor] = axis
                break
    return axes


def _is_read_by_recurrent(tensor: Tensor) -> bool:
    pending = [tensor] if tensor.rank == 3 else []
    for each in pending:
        for node in each.consumers:
            if node.kind in RECURRENT and not node.attrs.get("layout"):
                return each in (node.inputs[0], *node.inputs[5:7])
            if node.kind in ("Identity", "Slice", "Split") and each is node.inputs[0]:
                pending += node.outputs
    return False
