"""A model in onnxruntime as the source of right answers: what of it can run, and on which feeds."""

import math
from collections.abc import Container, Sequence
from functools import cached_property

from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto

from onnxdoctor.io import ModelFile
from onnxdoctor.ir.op_traits import RANDOM
from onnxdoctor.ir.proto import downstream, extracted, flattened, graphs, label, nested
from onnxdoctor.runtime.arrays import Feed
from onnxdoctor.runtime.branches import BranchProbe, varying
from onnxdoctor.runtime.compare.tolerance import TOLERANCES, difference
from onnxdoctor.runtime.feeds.inputs import checked, inputs_of
from onnxdoctor.runtime.feeds.plans import Constraints, FeedMaker
from onnxdoctor.runtime.feeds.search import Case, Search
from onnxdoctor.runtime.ort import RunFailed, Session, onnxruntime_operators
from onnxdoctor.runtime.randomness import seeded
from onnxdoctor.text import join_words

_SECONDS_A_RUN = 60.0
_WEIGHTS_A_SECOND = 1e6


class Reference:
    """`cases` holds feeds and outputs. If it is empty, `obstacle` says why."""

    def __init__(
        self,
        file: ModelFile,
        constraints: Constraints,
        feeds: Sequence[Feed] | None = None,
        variant: ModelProto | None = None,
    ) -> None:
        self.file = file
        self.model = variant or flattened(file.proto)
        self._as_filed = variant is None
        self.inputs = inputs_of(self.model.graph)
        self.cases: list[Case] = []
        self.obstacle = ""
        self.left_out: dict[str, str] = {}  # Output -> why it has no right answer.
        self._open_branches: set[int] = set()  # Those that some feed might take or leave.
        self.search: Search | None = None
        self._probe: BranchProbe | None = None
        self._session: Session | None = None
        own = [self._completed(feed, constraints) for feed in feeds or ()]
        try:
            self._load()
            self._find_open_branches(constraints)
            self.cases = [self.run(feed) for feed in own] or self._search(constraints)
        except RunFailed as error:
            verb = "run the model on the feed" if self._session else "load the model"
            self.obstacle = f"onnxruntime cannot {verb}: {error}"
        self._leave_out_random()

    @property
    def outputs(self) -> list[str]:
        """The outputs that have a right answer."""
        return [v.name for v in self.file.proto.graph.output if v.name not in self.left_out]

    @property
    def untaken_branches(self) -> tuple[str, ...]:
        """Only the outermost of each nest."""
        taken = {branch for case in self.cases for branch in case.branches}
        branches = enumerate(self._probe.branches if self._probe and self.cases else ())
        return tuple(
            branch.name
            for position, branch in branches
            if position in self._open_branches - taken and branch.parent in (None, *taken)
        )

    @cached_property
    def precision(self) -> str:
        return precision_of(self.model)

    @cached_property
    def seeded_outputs(self) -> list[Feed]:
        """For each case in turn, with the random nodes seeded."""
        with Session(self.file, seeded(self.model)) as session:
            return [session.run(case.feed) for case in self.cases]

    def run(self, feed: Feed) -> Case:
        assert self._session
        weights = sum(math.prod(tensor.dims) for tensor in self.model.graph.initializer)
        elements = sum(getattr(value, "size", 0) for value in feed.values())
        limit = _SECONDS_A_RUN + (weights + 20 * elements) / _WEIGHTS_A_SECOND
        outputs = self._session.run(feed, round(limit))
        taken = self._probe.taken(outputs.pop(self._probe.output)) if self._probe else frozenset()
        return Case(feed, outputs, taken)

    def close(self) -> None:
        if self._session:
            self._session.close()
            self._session = None

    def _completed(self, feed: Feed, constraints: Constraints) -> Feed:
        spare = [value.name for value in self.model.graph.input]
        return checked({**feed, **constraints.values}, self.inputs, spare)

    def _load(self) -> None:
        try:
            self._load_whole()
        except RunFailed:
            foreign = foreign_nodes(self.model)
            self._leave_out(foreign, "which onnxruntime lacks")
            if not foreign or not self.outputs:
                if foreign:
                    raise RunFailed(f"it has no {_kinds(foreign)}, which needs a plugin") from None
                raise
            self.model, self._as_filed = without_outputs(self.model, self.left_out), False
            self._load_whole()

    def _load_whole(self) -> None:
        if any(node.op_type == "If" for node in nested(self.model.graph.node)):
            probe = BranchProbe(self.model)
            try:
                self._session = Session(self.file, probe.model)
                self._probe = probe
                return
            except RunFailed:
                pass  # The model's own error, if it has one, is the one to report.
        self._session = Session(self.file, None if self._as_filed else self.model)

    def _find_open_branches(self, constraints: Constraints) -> None:
        if self._probe:
            free = [spec for spec in self.inputs if spec.name not in constraints.values]
            low, high = constraints.profile.at("min"), constraints.profile.at("max")
            fixed = {*constraints.shapes, *(name for name in low if low[name] == high[name])}
            sizes = [spec.name for spec in free if spec.dynamic and spec.name not in fixed]
            changing = varying(self.model.graph, [spec.name for spec in free], sizes)
            branches = enumerate(self._probe.branches)
            self._open_branches = {i for i, branch in branches if branch.condition in changing}

    def _search(self, constraints: Constraints) -> list[Case]:
        if untyped := [spec.name for spec in self.inputs if spec.dtype is None]:
            self.obstacle = f"no feed can be made for the input '{untyped[0]}'"
            return []
        maker = FeedMaker(self.file, self.model, constraints)
        self.search = Search(maker, self.model, self.run, self._open_branches)
        cases = self.search.run()
        if not cases:
            self.obstacle = (
                "onnxruntime ran the model on none of the feeds tried; give one with --inputs "
                f"({self.search.first_error or 'they were all too large'})"
            )
        return cases

    def _leave_out_random(self) -> None:
        nodes = list(self.model.graph.node)
        random = [n for n in nodes if any(inner.op_type in RANDOM for inner in nested([n]))]
        self._leave_out(random, "which is random")
        # Dropout is random or not by the values of its inputs, so a second run must tell.
        if any(n.op_type == "Dropout" and len(n.input) > 2 for n in nested(nodes)):
            for case in self.cases:
                for name, value in self.run(case.feed).outputs.items():
                    if not difference(case.outputs[name], value, TOLERANCES["fp32"]).close:
                        self.left_out.setdefault(name, "Dropout in training mode, which is random")

    def _leave_out(self, sources: list[NodeProto], why: str) -> None:
        if sources:
            reached = downstream(self.model.graph, sources)
            cause = f"{_kinds(sources)}, {why}"
            self.left_out |= {name: cause for name in self.outputs if name in reached}


def _kinds(nodes: list[NodeProto]) -> str:
    known = onnxruntime_operators()
    odd = (n for n in nested(nodes) if n.op_type in RANDOM or (n.domain, n.op_type) not in known)
    first = {node.op_type: node for node in reversed(list(odd))}
    return join_words((f"{kind} ('{label(node)}')" for kind, node in sorted(first.items())), most=3)


def foreign_nodes(model: ModelProto) -> list[NodeProto]:
    """The top-level nodes that are or hold an operator that onnxruntime does not know."""
    known = onnxruntime_operators()
    return [
        node
        for node in model.graph.node
        if any((inner.domain, inner.op_type) not in known for inner in nested([node]))
    ]


def without_outputs(model: ModelProto, names: Container[str]) -> ModelProto:
    kept: list[ValueInfoProto] = [v for v in model.graph.output if v.name not in names]
    return extracted(model, kept)


def precision_of(model: ModelProto) -> str:
    """The coarsest float type that the model computes in."""
    types = set()
    for graph in graphs(model.graph):
        types |= {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
        types |= {tensor.data_type for tensor in graph.initializer}
        types |= {a.i for node in graph.node for a in node.attribute if a.name == "to"}
    return (
        "bf16"
        if TensorProto.BFLOAT16 in types
        else "fp16"
        if TensorProto.FLOAT16 in types
        else "fp32"
    )
