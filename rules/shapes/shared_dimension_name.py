import re
from collections import defaultdict
from collections.abc import Iterator

from onnx import ValueInfoProto

from onnxdoctor.core.profile import Bound
from onnxdoctor.rule_api import Context, Effect, Fix, Model, Problem, Rule, Severity, Tensor
from onnxdoctor.rules.shapes._base import axis_names, dynamic_inputs
from onnxdoctor.targets import releases
from onnxdoctor.text import join_words

Axis = tuple[Tensor, int]
_PLACEHOLDER = re.compile(r"\W+|-1|none|null|any|dyn|dynamic|unk|unknown", re.IGNORECASE)


class SharedDimensionName(Rule):
    """Input axes share a name, so TensorRT forces them to be equal.

    onnxruntime ignores the names, and exporters such as Paddle's call every open size `?`. From
    8.2 the parser hands the names on (ModelImporter.cpp, setDimensionNames): an image whose height
    and width are both `?` must be square, and as large as the batch.
    """

    name = "shared-dimension-name"
    releases = releases("8.2-, rtx")
    cure = "Give each axis that can differ a name of its own, or give them equal sizes."
    messages = (
        r"Input dimensions with this name have different",
        r"Dimensions with name .* must be equal",
    )

    def check(self, context: Context) -> Iterator[Problem]:
        by_name: dict[str, list[Axis]] = defaultdict(list)
        for tensor in dynamic_inputs(context):
            for axis, name in enumerate(axis_names(tensor)):
                if name:
                    by_name[name].append((tensor, axis))
        for name, axes in by_name.items():
            if len(axes) > 1:
                yield from _problems(name, axes, context)

    def fix(self, problem: Problem, context: Context) -> Fix:
        summary = "give input axes that shared a name their own"
        return Fix(summary, lambda: _rename(problem.detail, context.model), whole_graph=True)


def _problems(name: str, axes: list[Axis], context: Context) -> Iterator[Problem]:
    where = join_words((f"axis {axis} of '{tensor.name}'" for tensor, axis in axes), most=4)
    message = f"{where} are all named '{name}', so they must be equal"
    # TensorRT-RTX takes this one name for no name.
    affected = releases("8.2-") if name == "-1" else None
    usual = _sizes(axes, "opt", context)
    if len(usual) > 1:
        message += f", but the profile's opt has {join_words(usual)}"
        yield Problem(axes[0][0], message, releases=affected, detail=axes)
    elif _PLACEHOLDER.fullmatch(name) or any(
        len(_sizes(axes, bound, context)) > 1 for bound in ("min", "max")
    ):
        yield Problem(
            axes[0][0],
            message,
            releases=affected,
            severity=Severity.WARNING,
            effect=Effect.REFUSED if not usual else Effect.OTHER,
            detail=axes,
        )


def _sizes(axes: list[Axis], bound: Bound, context: Context) -> list[int]:
    given = context.profile.at(bound)
    return sorted({given[t.name][axis] for t, axis in axes if len(given.get(t.name, ())) == t.rank})


def _rename(axes: list[Axis], model: Model) -> None:
    taken = {name for tensor in model.inputs for name in axis_names(tensor)}
    for tensor, axis in axes:
        assert tensor.declared is not None
        name = re.sub(r"\W", "_", f"{tensor.name}_dim{axis}")
        while name in taken:
            name += "_"
        taken.add(name)
        declared = ValueInfoProto()
        declared.CopyFrom(tensor.declared)
        declared.type.tensor_type.shape.dim[axis].dim_param = name
        tensor.declared = declared
