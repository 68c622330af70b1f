"""The tensors that `--outputs` names."""

from collections.abc import Collection, Iterator, Sequence

from onnxdoctor.errors import UsageError
from onnxdoctor.ir.graph import Model, Tensor
from onnxdoctor.text import join_words, suggest


def find_tensors(model: Model, arguments: Sequence[str]) -> list[Tensor]:
    """Each argument is one name or several with commas between them. Raises UsageError."""
    known = {
        tensor.name: tensor
        for graph in reversed(model.graphs())  # A name of the main graph comes first.
        for made in (graph.inputs, graph.initializers, *(node.outputs for node in graph.nodes))
        for tensor in made
        if tensor.name
    }
    names = dict.fromkeys(name for argument in arguments for name in _split(argument, known))
    if not names:
        raise UsageError("--outputs names no tensor.")
    for name in names:
        if obstacle := _find_obstacle(model, name, known):
            raise UsageError(f"--outputs: {obstacle}")
    return [known[name] for name in names]


def _split(argument: str, known: Collection[str]) -> Iterator[str]:
    """A name can hold commas, so the longest that the model has is taken."""
    pieces = argument.split(",")
    while pieces:
        joined = ((end, ",".join(pieces[:end])) for end in range(len(pieces), 0, -1))
        spellings = ((end, name) for end, text in joined for name in (text, _unquote(text)))
        end, name = next((each for each in spellings if each[1] in known), (1, _unquote(pieces[0])))
        yield from [name] if name else []
        del pieces[:end]


def _unquote(text: str) -> str:
    """As names are copied from a report, or written for trtexec."""
    return text.strip().strip("'")


def _find_obstacle(model: Model, name: str, known: dict[str, Tensor]) -> str:
    if (tensor := known.get(name)) is None:
        if node := next((node for node in model.graph.walk() if node.name == name), None):
            return f"'{name}' is a node, not a tensor. It computes {_list_names(node.outputs)}."
        computed = (t.name for node in model.graph.nodes for t in node.outputs)
        return f"the model has no tensor '{name}'.{suggest(name, computed)}"
    if tensor.graph is not None and (owner := tensor.graph.owner) is not None:
        outermost = [owner, *owner.ancestors][-1]
        return (
            f"'{name}' is inside {outermost}, and an output must be of the main graph. "
            f"Cut before that node, or after it at {_list_names(outermost.outputs)}."
        )
    if tensor.producer is None:
        kind = "an input" if tensor in model.inputs else "an initializer"
        return f"'{name}' is {kind} of the model; name a tensor that a node computes."
    return ""


def _list_names(tensors: Sequence[Tensor]) -> str:
    return join_words(repr(tensor.name) for tensor in tensors if tensor.name)
