"""How a model that `--static-outputs` wrote marks its outputs, so that it can be compared later.

The marks are entries of each output's `metadata_props`.
"""

from dataclasses import dataclass

from onnx import GraphProto, ValueInfoProto

_COUNT, _AXIS, _BOUND = "onnxdoctor.count", "onnxdoctor.axis", "onnxdoctor.bound"


@dataclass(frozen=True)
class Padding:
    """The output holds the original's first rows along `axis`, and then zeros."""

    axis: int
    count: str  # the output, of one INT32, that says how many rows are real


def mark_padded(output: ValueInfoProto, padding: Padding) -> None:
    output.metadata_props.add(key=_COUNT, value=padding.count)
    output.metadata_props.add(key=_AXIS, value=str(padding.axis))


def mark_bound(output: ValueInfoProto, bound: str) -> None:
    """This output, of one INT32, is 1 where `bound` was passed and the others may be wrong."""
    output.metadata_props.add(key=_BOUND, value=bound)


def is_marked(output: ValueInfoProto) -> bool:
    return any(entry.key in (_COUNT, _BOUND) for entry in output.metadata_props)


def is_bound(output: ValueInfoProto) -> bool:
    return any(entry.key == _BOUND for entry in output.metadata_props)


def read_padding(graph: GraphProto) -> dict[str, Padding]:
    """By output. A mark whose count is no longer an output is void."""
    names = {output.name for output in graph.output}
    return {
        name: Padding(int(marks[_AXIS]), marks[_COUNT])
        for name, marks in _read_marks(graph).items()
        if marks.get(_COUNT) in names and marks.get(_AXIS, "").isdecimal()
    }


def read_bounds(graph: GraphProto) -> dict[str, str]:
    """Each output that tells whether a bound was passed, with that bound in words."""
    return {name: marks[_BOUND] for name, marks in _read_marks(graph).items() if _BOUND in marks}


def _read_marks(graph: GraphProto) -> dict[str, dict[str, str]]:
    return {o.name: {entry.key: entry.value for entry in o.metadata_props} for o in graph.output}
