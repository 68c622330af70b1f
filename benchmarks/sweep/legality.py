"""What an operator's text asks of its inputs, where neither ONNX nor onnxruntime checks it."""

import numpy as np
import onnx

from onnxdoctor.runtime.arrays import Feed


def takes_inputs(node: onnx.NodeProto, model: onnx.ModelProto, feed: Feed) -> bool:
    """Only the inputs that are fed or stored are looked at."""
    stored = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    attrs = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    match node.op_type, [(stored | feed).get(name) for name in node.input]:
        case op, [np.ndarray() as x, np.ndarray() as axes] if (
            op == "Squeeze" or attrs.get("keepdims") == 0
        ):
            return len(np.unique(axes % max(x.ndim, 1))) == axes.size
        case "MaxPool" | "AveragePool", [np.ndarray() as x]:  # the window fits the padded input
            reach = (np.array(attrs["kernel_shape"]) - 1) * attrs.get("dilations", 1)
            pads = np.reshape(attrs.get("pads", [0, 0]), (2, -1)).sum(0)
            return b"SAME" in attrs.get("auto_pad", b"") or all(reach < pads + x.shape[2:])
        case op, [np.ndarray() as x, np.ndarray() as skip, *_] if op.startswith("Skip"):
            return skip.ndim < 3 or len(skip) in (1, len(x))
        case "Attention", [np.ndarray() as x, _, _, np.ndarray(ndim=1) as mask, *_] if node.domain:
            return len(mask) in (len(x), 2 * len(x))
        case "Attention", [_, np.ndarray() as key, np.ndarray() as value, *rest] if not node.domain:
            mask, past = [*rest, None, None][:2]
            length = key.shape[-2] + (0 if past is None else past.shape[-2])
            fits = mask is None or mask.shape[-1] <= length
            return fits and key.shape[:-1] == value.shape[:-1]
        case "MultiHeadAttention", [_, _, np.ndarray(ndim=3) as value, *_, np.ndarray() as past]:
            return len(node.input) != 8 or value.shape[2] == past.shape[1] * past.shape[3]
        case "GatherBlockQuantized", [np.ndarray() as table, np.ndarray() as indices, *_]:
            size = table.shape[attrs.get("gather_axis", 0)]
            return bool(np.all((-size <= indices) & (indices < size)))
    return True
