"""The feeds to try and the right outputs for them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import ModelProto

from onnxdoctor.core.profile import BOUNDS
from onnxdoctor.errors import UsageError
from onnxdoctor.io import ModelFile
from onnxdoctor.runtime.arrays import Feed, sizes_of
from onnxdoctor.runtime.compare.fp32_reference import exact_form
from onnxdoctor.runtime.compare.tolerance import TOLERANCES, difference
from onnxdoctor.runtime.feeds.inputs import checked, fitted, inputs_of
from onnxdoctor.runtime.feeds.plans import Constraints, FeedMaker, Plan
from onnxdoctor.runtime.feeds.search import Case
from onnxdoctor.runtime.ort import RunFailed, Session, onnxruntime_problem
from onnxdoctor.runtime.reference import Reference
from onnxdoctor.text import join_words, pluralize, suggest


@dataclass(frozen=True)
class Answers:
    """A case holds only the outputs that have a right answer; `missing` says why others don't."""

    source: str
    cases: list[Case]
    file: ModelFile
    model: ModelProto  # What onnxruntime runs for the values of inner tensors, and for noise.
    missing: dict[str, str] = field(default_factory=dict)
    obstacle: str = ""  # Why there are no answers at all.
    untaken_branches: tuple[str, ...] = ()


def computed(file: ModelFile, constraints: Constraints, feeds: Sequence[Feed]) -> Answers:
    """From onnxruntime. Where it cannot run the model, the user's feeds remain, with no outputs."""
    model, source = exact_form(file.proto), "onnxruntime"
    inputs = inputs_of(model.graph)
    bare = [Case(checked({**feed, **constraints.values}, inputs, list(feed)), {}) for feed in feeds]
    if problem := onnxruntime_problem():
        return Answers(source, bare, file, model, obstacle=problem)
    reference = Reference(file, constraints, feeds, None if model is file.proto else model)
    reference.close()
    if not reference.cases:
        return Answers(source, bare, file, model, obstacle=reference.obstacle)
    cases = [
        replace(case, outputs={name: case.outputs[name] for name in reference.outputs})
        for case in reference.cases
    ]
    missing = {name: f"it depends on {why}" for name, why in reference.left_out.items()}
    return Answers(source, cases, file, model, missing, "", reference.untaken_branches)


def saved(
    file: ModelFile, constraints: Constraints, feeds: Sequence[Feed], outputs: Sequence[Feed]
) -> Answers:
    """From the framework that the model was trained in."""
    if len(feeds) != len(outputs):
        raise UsageError(
            f"There are {pluralize(len(outputs), 'file')} of saved outputs and {len(feeds)} of "
            "inputs. Give the inputs that each was computed from with --inputs, in the same order."
        )
    names = [value.name for value in file.proto.graph.output]
    if strangers := [name for values in outputs for name in values if name not in names]:
        hint = suggest(strangers[0], names) or f" Its outputs are {join_words(map(repr, names))}."
        raise UsageError(f"The saved '{strangers[0]}' is no output of the model.{hint}")
    inputs = inputs_of(file.proto.graph)
    cases = [
        Case(checked({**feed, **constraints.values}, inputs, list(feed)), dict(values))
        for feed, values in zip(feeds, outputs, strict=True)
    ]
    missing = dict.fromkeys(names, "it is not among the saved outputs")
    return Answers("saved outputs", cases, file, exact_form(file.proto), missing)


def blind(answers: Answers, constraints: Constraints) -> Answers:
    """Feeds that nothing has run, to see at least whether the engine does, and repeatably."""
    maker = FeedMaker(answers.file, answers.model, constraints)
    if any(spec.dtype is None for spec in maker.inputs):
        return answers
    feeds = [maker.feed(Plan(bound=bound)) for bound in BOUNDS]
    distinct = {repr(sizes_of(feed)): feed for feed in feeds}
    return replace(answers, cases=[Case(feed, {}) for feed in distinct.values()])


def narrow_to(original: ModelFile, model: ModelFile, constraints: Constraints) -> Constraints:
    """Make the original's feeds ones that `model`, a fixed form of it, takes too."""
    theirs = {value.name: value.type.tensor_type for value in model.proto.graph.input}
    known = {spec.name for spec in inputs_of(original.proto.graph)}
    if added := [s.name for s in inputs_of(model.proto.graph) if s.name not in known]:
        raise UsageError(f"The reference has no input '{added[0]}', which the model has.")
    outputs = {value.name for value in original.proto.graph.output}
    if not any(value.name in outputs for value in model.proto.graph.output):
        raise UsageError("The reference and the model have no output of the same name.")
    types = {}
    for value in original.proto.graph.input:
        ours, new = value.type.tensor_type, theirs.get(value.name)
        if new is not None and new.HasField("shape") and not ours.HasField("shape"):
            ours.shape.CopyFrom(new.shape)
        if new is not None and len(new.shape.dim) == len(ours.shape.dim):
            for dim, other in zip(ours.shape.dim, new.shape.dim, strict=True):
                if other.dim_value > 0 and dim.dim_value <= 0:
                    dim.dim_value = other.dim_value
        if new is not None and new.elem_type != ours.elem_type:
            types[value.name] = new.elem_type
    return replace(constraints, input_types=types)


def frozen_values(answers: Answers, model: ModelFile, lost: Sequence[str]) -> dict[str, np.ndarray]:
    """The values that `fix --value` gave the `lost` inputs: those with which both models agree."""
    inputs, tolerance = inputs_of(model.proto.graph), TOLERANCES["fp16"]
    agreeing: list[tuple[float, int]] = []
    try:
        with Session(model) as session:
            for number, case in enumerate(answers.cases):
                outputs = session.run(fitted(case.feed, inputs))
                shared = [name for name in outputs if name in case.outputs]
                found = [difference(case.outputs[n], outputs[n], tolerance) for n in shared]
                if all(one.close for one in found):
                    agreeing.append((sum(one.relative_rms for one in found), number))
    except RunFailed:
        pass  # Another setting may need other sizes than the model was fixed for.
    if not agreeing:
        raise UsageError(
            f"The reference has the input '{lost[0]}', which the model lacks. "
            f"Say what it was fixed to: --value {lost[0]}=..."
        )
    return {name: answers.cases[min(agreeing)[1]].feed[name] for name in lost}
