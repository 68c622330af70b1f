"""Facts about every tensor: type, symbolic shape, origin and, for small ones, the value.

Like TensorRT, inference starts from the inputs and the initializers. The shapes that a file
declares for other tensors are often stale, so they count only for unknown operators.
"""

from onnxdoctor.ir.shape_inference.graphs import fact_of_input, fact_of_stored, infer, infer_node
from onnxdoctor.ir.shape_inference.specialize import facts_at

__all__ = ["fact_of_input", "fact_of_stored", "facts_at", "infer", "infer_node"]
