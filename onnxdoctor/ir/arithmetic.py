"""Python's operators on tensors, which add ONNX nodes through the active Builder."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnxdoctor.ir.builder import Builder
    from onnxdoctor.ir.graph import Tensor

# The Builder whose `with` block we are in.
active_builder: ContextVar["Builder"] = ContextVar("active_builder")


def _operator(op: str, reflected: bool = False) -> Callable[..., "Tensor"]:
    def apply(*operands: Any) -> "Tensor":
        return active_builder.get().op(op, *(operands[::-1] if reflected else operands))

    return apply


class Arithmetic:
    """`==` stays identity: write `b.Equal(x, y)`. `/` on integers truncates, as ONNX's Div does."""

    __array_ufunc__ = None  # `array * tensor` comes here, not to numpy

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", reflected=True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__, __invert__ = _operator("And"), _operator("Or"), _operator("Not")
    __neg__ = _operator("Neg")
