"""The IR's classes, which rules read and fixes edit.

These are graphsurgeon's classes, so `node.inputs` and `tensor.outputs` keep each other in step.
Ours compare by identity, since names can repeat, and remember the proto that they came from.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from onnx import FunctionProto, GraphProto, NodeProto, TensorProto, ValueInfoProto

from onnxdoctor.io import ModelFile
from onnxdoctor.ir import graphsurgeon
from onnxdoctor.ir.arithmetic import Arithmetic
from onnxdoctor.ir.dims import Shape, is_static
from onnxdoctor.ir.facts import Array, Fact, Origin

T = TypeVar("T")


class Tensor(Arithmetic, graphsurgeon.Variable):
    name: str
    inputs: list["Node"]  # its producers: more than one only in a broken model
    outputs: list["Node"]  # its consumers, those in subgraphs included
    graph: "Graph | None" = None  # where it is defined; None if omitted or dangling
    fact: Fact = Fact()
    declared: ValueInfoProto | None = None  # what the file says of it, which may be wrong
    stored: TensorProto | None = None  # the data of an initializer or of a Constant node

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, name: str, graph: "Graph | None" = None) -> None:
        graphsurgeon.init_tensor(self, name=name, graph=graph)

    @property
    def dtype(self) -> int:
        return self.fact.dtype

    @property
    def shape(self) -> Shape | None:
        return self.fact.shape

    @property
    def rank(self) -> int | None:
        return None if self.fact.shape is None else len(self.fact.shape)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        shape: Any = self.fact.shape
        return shape if is_static(shape) else None

    @property
    def origin(self) -> Origin:
        return self.fact.origin

    @property
    def is_stored(self) -> bool:
        """An initializer or a Constant node's output: what TensorRT's parser calls weights."""
        return self.stored is not None

    @property
    def value(self) -> Array | None:
        """The value, where it is stored (which may read the disk) or small and inferred."""
        if self.fact.value is None and self.stored is not None and self.graph is not None:
            return self.graph.model.file.array(self.stored)
        return self.fact.value

    @property
    def producer(self) -> "Node | None":
        return self.inputs[0] if self.inputs else None

    @property
    def consumers(self) -> list["Node"]:
        return list(dict.fromkeys(self.outputs))

    @property
    def is_output(self) -> bool:
        """Whether the model, or the subgraph that defines it, returns it."""
        return self.graph is not None and self in self.graph.outputs

    @property
    def is_used(self) -> bool:
        return bool(self.outputs) or self.is_output

    def __str__(self) -> str:
        return f"'{self.name}' ({self.fact})"


class Node(graphsurgeon.Node):
    op: str
    name: str
    domain: str  # "" for ONNX's own operators
    attrs: dict[str, Any]  # int, float, str, lists of them, TensorProto or Graph
    inputs: list[Tensor]  # an omitted one is a tensor named ""; prefer `input()`
    outputs: list[Tensor]
    graph: "Graph"
    proto: NodeProto | None = None  # None for a node that a fix made
    calls: tuple[str, ...] = ()  # the calls of local functions that it was inlined from
    fault: str = ""  # why inference found it invalid for its inputs
    removed = False

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(
        self,
        graph: "Graph",
        op: str,
        inputs: Iterable[Tensor],
        outputs: Iterable[Tensor],
        attrs: dict[str, Any],
        name: str = "",
        domain: str = "",
    ) -> None:
        """The node joins the end of `graph`; edit.clean_up sorts it into place."""
        graphsurgeon.init_node(
            self, inputs, outputs, op=op, name=name, domain=domain, attrs=attrs, graph=graph
        )
        for attribute, value in attrs.items():
            if isinstance(value, Graph):
                value.owner, value.role = self, attribute
        graph.nodes.append(self)

    def input(self, index: int) -> Tensor | None:
        return self.inputs[index] if index < len(self.inputs) and self.inputs[index].name else None

    def output(self, index: int) -> Tensor | None:
        named = index < len(self.outputs) and self.outputs[index].name
        return self.outputs[index] if named else None

    @property
    def kind(self) -> str:
        """The operator, with its domain where it has one: "Conv", "com.microsoft.Gelu"."""
        return f"{self.domain}.{self.op}" if self.domain else self.op

    @property
    def opset(self) -> int:
        return self.graph.model.opsets.get(self.domain, 1)

    @property
    def bodies(self) -> list["Graph"]:
        return [value for value in self.attrs.values() if isinstance(value, Graph)]

    @property
    def label(self) -> str:
        """Its name or, for an unnamed node, something to find it by."""
        return self.name or f"{self.op} -> {next((t.name for t in self.outputs if t.name), '')}"

    @property
    def ancestors(self) -> list["Node"]:
        """The If, Loop and Scan nodes around it, innermost first."""
        owners, node = [], self
        while node.graph.owner is not None:
            node = node.graph.owner
            owners.append(node)
        return owners

    @property
    def path(self) -> tuple[str, ...]:
        """The way to it from the main graph, itself left out: ("If_0", "then_branch")."""
        owner = self.graph.owner
        if owner is None:
            return self.calls
        return (*owner.path, owner.label, self.graph.role, *self.calls[len(owner.calls) :])

    @property
    def is_decided(self) -> bool:
        """Whether it is an If that is known to take one branch."""
        return any(body.never_taken for body in self.bodies)

    @property
    def reachable(self) -> bool:
        """False inside a branch that its If is known never to take."""
        return not any(node.graph.never_taken for node in (self, *self.ancestors))

    def __str__(self) -> str:
        return f"{self.op} '{self.label}'"


class Graph(graphsurgeon.Graph):
    nodes: list[Node]
    inputs: list[Tensor]  # without the initializers that the file also lists as inputs
    outputs: list[Tensor]
    owner: Node | None = None
    role = ""  # the owner's attribute that holds it
    meant_for: "Graph | None" = None  # of a body that has no owner yet: where that will be
    proto: GraphProto | None = None
    never_taken = False

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, model: "Model", name: str) -> None:
        super().__init__(name=name)
        self.model = model
        model.graphs_made += 1
        self.initializers: list[Tensor] = []

    @property
    def depth(self) -> int:
        """The number of graphs around it."""
        outer = self.meant_for if self.owner is None else self.owner.graph
        return 0 if outer is None else outer.depth + 1

    def walk(self) -> Iterator[Node]:
        """Every node, each followed by those of its subgraphs."""
        for node in self.nodes:
            if not node.removed:
                yield node
                for value in node.attrs.values():
                    if isinstance(value, Graph):
                        yield from value.walk()

    def __str__(self) -> str:
        return f"graph '{self.name}'"


_MAX_MEMO_ENTRIES = 20_000
_memo: dict[Any, Any] = {}


def _get_inference_memo() -> dict[Any, Any]:
    """Shared between models: a fix imports its model again, and a folder holds similar ones."""
    if len(_memo) > _MAX_MEMO_ENTRIES:
        _memo.clear()
    return _memo


@dataclass(eq=False)
class Model:
    file: ModelFile
    opsets: dict[str, int]
    graph: Graph = field(init=False)
    functions: list[FunctionProto] = field(default_factory=list)  # those not inlined
    inlined_calls: list[NodeProto] = field(default_factory=list)
    unsorted: list[Node] = field(default_factory=list)  # listed before a node that they read
    cycle: list[Node] = field(default_factory=list)
    names: Counter[str] = field(default_factory=Counter)  # of tensors and nodes, in every scope
    inferred: dict[Any, Any] = field(default_factory=_get_inference_memo)
    analyses: dict[Hashable, Any] = field(default_factory=dict)
    edited: bool = False
    graphs_made: int = 0
    _serial: int = 0

    @property
    def opset(self) -> int:
        return self.opsets[""]

    @property
    def inputs(self) -> list[Tensor]:
        return self.graph.inputs

    @property
    def outputs(self) -> list[Tensor]:
        return self.graph.outputs

    def graphs(self) -> list[Graph]:
        """The main graph and every subgraph, outer ones first."""
        if self.graphs_made == 1:  # as in most models, and saves a walk
            return [self.graph]
        values = (value for node in self.graph.walk() for value in node.attrs.values())
        return [self.graph, *(value for value in values if isinstance(value, Graph))]

    def remember(self, key: Hashable, analyze: Callable[[], T]) -> T:
        """Analyze once until the model is next inferred. The result must bear edits till then."""
        if key not in self.analyses:
            self.analyses[key] = analyze()
        return cast(T, self.analyses[key])

    def unique_name(self, stem: str) -> str:
        name = stem
        while name in self.names or not name:
            self._serial += 1
            name = f"{stem}_{self._serial}"
        self.names[name] += 1
        return name
