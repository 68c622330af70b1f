from onnxdoctor.ir.schema import get_named_input
from onnxdoctor.rule_api import Node
from onnxdoctor.rules.operators._base import TableRule
from onnxdoctor.rules.operators.tensor_rank import MAX_RANK
from onnxdoctor.targets.constraints import RankConstraint


class OperatorRank(TableRule[RankConstraint]):
    """An operator gets a tensor of a rank that TensorRT does not support for it.

    ONNX defines most operators for any rank. TensorRT's layers are narrower: convolutions have at
    most three spatial axes, and some layers reject scalars or vectors.

    Fix safety: `fix` reshapes around the node, or decomposes it. Both are exact.
    """

    name = "operator-rank"
    cure = "Reshape the input to a rank that the operator supports, and the result back."
    messages = (
        r"at least \d dimensions are required for input",
        r"Deconvolution input must be at least 3D and at most 5D",
        r"\((kernelSize|windowSize)\)\.nbDims == 2",
        r"addGridSample.*nbDims",
        r"kernel_shape misaligns with the shape of the input tensor",
        r"tensor is required to be 4D",
        r"no dimensions to be reduced|Input to normalization should be at least 3D",
        r"The shape of the scale input must be",
        r"Copy operation '\w+_shape_concat' has 0 inputs",
        r"GEMM must have 2D inputs",
        r"input[AB]\.getDimensions\(\)\.nbDims == 2",
        r"only supports (1D, )?2D (and|or) 3D (pooling|deconvolutions)",
        r"only supports InstanceNormalization on 3D",
        r"The (input|grid) tensor cannot be a scalar",
        r"input tensor must be in (the )?NCHW format",
    )
    kind = RankConstraint

    def find_violation(self, node: Node, row: RankConstraint) -> str | None:
        tensor = get_named_input(node, row.input)
        rank = tensor.rank if tensor else None
        if tensor is None or rank is None or rank in row.allowed or rank > MAX_RANK:
            return None
        lowest, highest = row.allowed[0], row.allowed[-1]
        if lowest == highest:
            needed = str(lowest)
        else:
            needed = f"{lowest} or more" if rank < lowest else f"{highest} or less"
        return f"{node.op} needs rank {needed}, but its input {tensor} has rank {rank}"
