"""What the rules that read onnxdoctor.targets.constraints have in common."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from onnx import AttributeProto

from onnxdoctor.ir import attributes, schema
from onnxdoctor.ir.dims import Size
from onnxdoctor.ir.schema import named_input
from onnxdoctor.ir.types import type_name
from onnxdoctor.rule_api import Context, Effect, Node, Problem, RewritingRule, Severity
from onnxdoctor.targets import NONE, Releases
from onnxdoctor.targets.constraints import Constraint, constraints

Row = TypeVar("Row", bound=Constraint)


class TableRule(RewritingRule, Generic[Row]):
    """A rule that holds each node against the rows of one kind."""

    kind: ClassVar[type[Any]]

    def breach(self, node: Node, row: Row) -> str | None:
        """What the node does that the row forbids, if anything."""
        raise NotImplementedError

    def check(self, context: Context) -> Iterator[Problem]:
        table = constraints(self.kind)
        for node in context.nodes(*table) if table else ():
            # Rows for different releases often say the same of a node.
            found: dict[tuple[str, str, bool], tuple[Row, Releases]] = {}
            for row in table[node.kind]:
                if (message := self.breach(node, row)) and _applies(row, node, context):
                    key = (_with_context(message, node, row), row.effect, row.certain)
                    found[key] = row, found.get(key, (row, NONE))[1] | row.releases
            for (message, effect, certain), (row, releases) in found.items():
                severity = Severity.ERROR if certain else Severity.WARNING
                yield Problem(
                    node,
                    message,
                    releases=releases,
                    severity=severity,
                    effect=Effect(effect),
                    detail=row,
                )


def reaches_builder(node: Node, context: Context) -> bool:
    """The parser checks every node, but the builder drops those that nothing needs."""
    return node.reachable and node in context.live


def needs_kernel(node: Node, context: Context) -> bool:
    """Whether the engine computes the node. It need not where only the result's shape is read."""
    readers = [reader for tensor in node.outputs for reader in tensor.outputs]
    only_measured = all(reader.kind in ("Shape", "Size") for reader in readers)
    is_returned = any(tensor.is_output for tensor in node.outputs)
    return reaches_builder(node, context) and (is_returned or not only_measured)


def is_open(size: object, context: Context) -> bool:
    """Whether a size surely is dynamic, as opposed to one that inference failed to find."""
    shapes = (tensor.shape or () for tensor in context.model.inputs)
    symbols = {
        s for shape in shapes for each in shape if isinstance(each, Size) for s in each.symbols
    }
    return isinstance(size, Size) and size.symbols <= symbols


def takes_input(node: Node, name: str) -> bool:
    definition = schema.schema_of(node)
    return definition is not None and any(formal.name == name for formal in definition.inputs)


def setting(node: Node, name: str) -> Any:
    """An attribute, its default, or a constant input of that name. None if there is none."""
    if name in node.attrs:
        return node.attrs[name]
    if (tensor := named_input(node, name)) is not None:
        return None if tensor.fact.value is None else tensor.fact.value.ravel().tolist()
    definition = schema.schema_of(node)
    declared = definition.attributes.get(name) if definition else None
    if declared is None or declared.default_value.type == AttributeProto.UNDEFINED:
        return None
    return attributes.decode(declared.default_value)


def elements(value: Any) -> Sequence[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def either(choices: Iterable[object]) -> str:
    *most, last = map(str, choices)
    return f"{', '.join(most)} or {last}" if most else last


def _applies(row: Constraint, node: Node, context: Context) -> bool:
    return (
        node.opset in row.opsets
        and (not row.types or type_name(node.inputs[0].dtype).lower() in row.types)
        and all(_matches(node, row.when))
        and not any(_matches(node, row.unless))
        and all(_is_given(node, name) for name in row.with_inputs)
        and not any(_is_given(node, name) for name in row.without_inputs)
        and node.attrs.keys().isdisjoint(row.without_attributes)
        and not _does_nothing(node, row)
        and (not row.builder or needs_kernel(node, context))
    )


def _matches(node: Node, conditions: Mapping[str, Sequence[Any]]) -> Iterator[bool]:
    for name, values in conditions.items():
        yield any(value in values for value in elements(setting(node, name)))


def _is_given(node: Node, name: str) -> bool:
    """Before opset 13, Resize's way to leave out an input is an empty tensor."""
    tensor = named_input(node, name)
    return tensor is not None and tensor.shape != (0,)


def _does_nothing(node: Node, row: Constraint) -> bool:
    """A reduction over no axes becomes a copy, whatever its input's type and rank."""
    is_about_data = getattr(row, "input", "") is None
    return (
        is_about_data
        and node.attrs.get("noop_with_empty_axes") == 1
        and not _is_given(node, "axes")
    )


def _with_context(message: str, node: Node, row: Constraint) -> str:
    given = [f"{name}={setting(node, name)}" for name in row.when]
    given += [f"the input {name}" for name in row.with_inputs]
    if given:
        message = f"with {' and '.join(given)}, {message}"
    return f"{message}; {row.note}" if row.note else message
