"""Facts about every tensor: type, symbolic shape, origin and, for small ones, the value.

Like TensorRT, inference starts from the inputs and the initializers. The shapes that a file
declares for other tensors are often stale, so they count only for unknown operators.
"""

from onnxdoctor.ir.shape_inference.graphs import infer, infer_input, infer_node, infer_stored
from onnxdoctor.ir.shape_inference.specialize import infer_at_shapes

__all__ = ["infer", "infer_at_shapes", "infer_input", "infer_node", "infer_stored"]
