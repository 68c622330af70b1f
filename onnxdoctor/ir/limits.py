"""How large a model may grow as it is fixed, or as its local functions are inlined.

docs/files.md has the reasons.
"""

from collections.abc import Iterable, Mapping

from onnx import FunctionProto, NodeProto

from onnxdoctor.errors import UnreadableModel, require
from onnxdoctor.io.detect_format import MAX_SUBGRAPH_DEPTH
from onnxdoctor.ir.schema import normalize_domain

MAX_INLINED_NODES = 1_000_000
MAX_CALL_DEPTH = 64
MAX_PARSED_DEPTH = 24  # of subgraphs, in TensorRT's parser; protobuf reads a few more

FunctionKey = tuple[str, str, str]  # domain, name and overload


def get_call_key(node: NodeProto) -> FunctionKey:
    return normalize_domain(node.domain), node.op_type, node.overload


def check_calls(chain: tuple[FunctionKey, ...]) -> None:
    """`chain` is the functions being inlined, outermost first."""
    if chain[-1] in chain[:-1]:
        raise UnreadableModel(
            f"the local function {chain[-1][1]!r} is recursive, which ONNX forbids; "
            "export it as a Loop"
        )
    if len(chain) > MAX_CALL_DEPTH:
        raise UnreadableModel(
            f"the model's local functions call one another past the limit of {MAX_CALL_DEPTH} "
            "nested calls; export it without functions"
        )


def check_inlined(nodes: int) -> None:
    if nodes > MAX_INLINED_NODES:
        raise UnreadableModel(
            f"the model's local functions expand past the limit of {MAX_INLINED_NODES:,} nodes; "
            "export what repeats as a Loop"
        )


def check_nesting(depth: int) -> None:
    if depth > MAX_SUBGRAPH_DEPTH:
        raise UnreadableModel(
            f"with its local functions inlined, the model has subgraphs nested more than "
            f"{MAX_SUBGRAPH_DEPTH} deep; export it with fewer of them inside one another"
        )


def require_depth(depth: int) -> None:
    """For a fix that would put a subgraph inside that many graphs."""
    require(depth <= MAX_PARSED_DEPTH, f"the fix would nest subgraphs over {MAX_PARSED_DEPTH} deep")


def check_expansion(
    nodes: Iterable[NodeProto], functions: Mapping[FunctionKey, FunctionProto]
) -> None:
    """Count before inlining, which would take a minute to reach the limit."""
    sizes: dict[FunctionKey, int] = {}

    def size_of(body: Iterable[NodeProto], chain: tuple[FunctionKey, ...]) -> int:
        total, pending = 0, list(body)
        while pending:
            node = pending.pop()
            total += bool(chain)
            for attribute in node.attribute:
                pending += attribute.g.node
            if (key := get_call_key(node)) in functions:
                if key not in sizes:
                    check_calls((*chain, key))
                    sizes[key] = size_of(functions[key].node, (*chain, key))
                total += sizes[key]
        return total

    if functions:
        check_inlined(size_of(nodes, ()))
