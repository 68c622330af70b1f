"""Sets of ONNX operators that share a trait. A module with other needs derives its own set."""


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


# The output holds the first input's elements: all, in order; then some, repeated or reordered.
RESHAPES = _ops("Flatten Identity Reshape Squeeze Unsqueeze")
SIMPLE_DATA_MOVEMENT = RESHAPES | _ops("Expand Gather Slice Tile Transpose")
DATA_MOVEMENT = SIMPLE_DATA_MOVEMENT | _ops(
    "Compress DepthToSpace GatherElements GatherND ReverseSequence SpaceToDepth Split"
)

# Element-wise: of one tensor, and of several that broadcast.
UNARY = _ops(
    """Abs Acos Acosh Asin Asinh Atan Atanh Cast Ceil Celu Clip Cos Cosh Elu Erf Exp Floor Gelu
    HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round
    Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh"""
)
COMPARISONS = _ops("Equal Greater GreaterOrEqual Less LessOrEqual")
BROADCASTING = COMPARISONS | _ops(
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Max Mean Min Mod Mul Or Pow Sub Sum Where"
    " Xor"
)
ELEMENTWISE = UNARY | BROADCASTING

CASTS = _ops("Cast CastLike")
RANDOM = _ops("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
RECURRENT = ("GRU", "LSTM", "RNN")
REDUCTIONS = frozenset(
    f"Reduce{name}" for name in "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split()
)

# Attributes that hold an element type: that of the output, and that of the arithmetic inside.
OUTPUT_TYPE_ATTRIBUTES = _ops("dtype output_datatype output_dtype to")
TYPE_ATTRIBUTES = OUTPUT_TYPE_ATTRIBUTES | _ops("softmax_precision stash_type")
