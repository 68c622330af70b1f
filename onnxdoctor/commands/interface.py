"""How the inputs and outputs of a fixed model differ from the original's."""

from collections.abc import Iterator

from onnx import GraphProto, ValueInfoProto

from onnxdoctor.ir import types
from onnxdoctor.ir.static_outputs import read_bounds, read_padding
from onnxdoctor.text import join_words


def compare_interfaces(before: GraphProto, after: GraphProto) -> Iterator[str]:
    old, new = _list_values(before), _list_values(after)
    padding, was_padded = read_padding(after), read_padding(before)
    for (role, name), value in old.items():
        if (role, name) not in new:
            yield f"the {role} '{name}' was removed"
            continue
        was, now = (types.format_type(_get_type(each)) for each in (value, new[role, name]))
        if _get_type(value) and now != was:
            yield f"the {role} '{name}' is now {now}, not {was}"
        if role == "output" and name in padding and name not in was_padded:
            yield (
                f"the output '{name}' is now {_format_shape(new[role, name])}, "
                f"padded with zeros along axis {padding[name].axis}"
            )
    for role, name in new:
        if (role, name) not in old:
            yield f"the {role} '{name}' was added: {_describe_addition(after, new[role, name])}"


def _describe_addition(graph: GraphProto, value: ValueInfoProto) -> str:
    text = f"{types.format_type(_get_type(value))} {_format_shape(value)}".strip()
    if counted := [name for name, each in read_padding(graph).items() if each.count == value.name]:
        return f"{text}, the number of real rows in {join_words(map(repr, counted))}"
    if bound := read_bounds(graph).get(value.name):
        return (
            f'{text}, which is 1 where the bound "{bound}" was passed and the others may be wrong'
        )
    return text


def _list_values(graph: GraphProto) -> dict[tuple[str, str], ValueInfoProto]:
    """By role and name."""
    weights = {tensor.name for tensor in graph.initializer}
    return {
        (role, value.name): value
        for role, values in (("input", graph.input), ("output", graph.output))
        for value in values
        if role == "output" or value.name not in weights
    }


def _get_type(value: ValueInfoProto) -> int:
    return value.type.tensor_type.elem_type


def _format_shape(value: ValueInfoProto) -> str:
    if not value.type.tensor_type.HasField("shape"):
        return ""
    dims = value.type.tensor_type.shape.dim
    sizes = (str(d.dim_value) if d.HasField("dim_value") else d.dim_param or "?" for d in dims)
    return f"[{','.join(sizes)}]"
