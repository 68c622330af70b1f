"""Einsum."""

import functools
import string
from collections import Counter
from typing import NamedTuple

from onnxdoctor.ir import types
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, Tensor, require, rewrite


class _Term(NamedTuple):
    tensor: Tensor
    labels: list[str]


def _has_uppercase(node: Node) -> bool:
    return any(letter.isupper() for letter in node.attrs.get("equation", ""))


@rewrite("Einsum", priority=10, when=_has_uppercase)
def lowercase_equation(b: Builder, node: Node) -> Results:
    """Convert Einsum's subscripts to lowercase."""
    equation = node.attrs["equation"]
    letters = sorted(set(equation) & set(string.ascii_letters))
    require(len(letters) <= len(string.ascii_lowercase), "the equation has over 26 letters")
    # In the same order, since an equation without an arrow sorts the axes of its result.
    small = str.maketrans(dict(zip(letters, string.ascii_lowercase, strict=False)))
    return b.Einsum(*node.inputs, equation=equation.translate(small))


@rewrite("Einsum")
def decompose_einsum(b: Builder, node: Node) -> Results:
    """Replace Einsum with Transpose, ReduceSum and MatMul."""
    terms, result = _parse(node)
    terms = [_take_diagonals(b, term) for term in terms]
    terms = [_squeeze_broadcasts(b, term, terms) for term in terms]

    def later(index: int) -> set[str]:
        return {*result, *(label for term in terms[index + 1 :] for label in term.labels)}

    def step(left: _Term, index: int) -> _Term:
        right = _sum_out(b, terms[index], later(index) | set(left.labels))
        return _contract(b, _sum_out(b, left, later(index - 1)), right, later(index))

    whole = _sum_out(b, functools.reduce(step, range(1, len(terms)), terms[0]), set(result))
    return _arrange(b, whole, result)


def _parse(node: Node) -> tuple[list[_Term], list[str]]:
    """The axes of an ellipsis get labels of their own, counted from its end."""
    inputs, arrow, output = node.attrs["equation"].replace(" ", "").partition("->")
    require(len(inputs.split(",")) == len(node.inputs), "the equation doesn't match the inputs")

    def labels(text: str, rank: int) -> list[str]:
        before, dots, after = text.partition("...")
        hidden = rank - len(before) - len(after)
        require(hidden == 0 or (dots and hidden > 0), f"'{text}' doesn't match a rank of {rank}")
        return [*before, *(f".{place}" for place in reversed(range(hidden))), *after]

    pairs = zip(node.inputs, inputs.split(","), strict=True)
    terms = [_Term(tensor, labels(text, h.get_rank(tensor))) for tensor, text in pairs]
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        output = "..." + "".join(sorted(x for x, n in counts.items() if n == 1 and len(x) == 1))
    hidden = sum(len(label) > 1 for label in counts) if "..." in output else 0
    result = labels(output, len(output.replace("...", "")) + hidden)
    require(set(result) <= set(counts), "the output has a subscript that no input has")
    return terms, result


def _take_diagonals(b: Builder, term: _Term) -> _Term:
    """A label that appears twice takes a diagonal."""
    x, labels = term
    repeated = next((label for label in labels if labels.count(label) > 1), None)
    if repeated is None:
        return term
    pair = [axis for axis, label in enumerate(labels) if label == repeated][:2]
    others = [axis for axis in range(len(labels)) if axis not in pair]
    sizes = h.get_sizes(b, x)
    side = sizes[pair[0]]
    flat = h.reshape(b, h.transpose(b, x, others + pair), *(sizes[a] for a in others), side * side)
    diagonal = b.Gather(flat, h.iota(b, side) * (side + 1), axis=len(others))
    return _take_diagonals(b, _Term(diagonal, [*(labels[axis] for axis in others), repeated]))


def _squeeze_broadcasts(b: Builder, term: _Term, terms: list[_Term]) -> _Term:
    """An axis of size 1 that meets a longer one is the same as no axis."""
    wide = {
        label
        for other in terms
        for label, size in zip(other.labels, other.tensor.shape or (), strict=True)
        if size != 1
    }
    sizes = dict(zip(term.labels, term.tensor.shape or (), strict=True))
    idle = [label for label in term.labels if sizes[label] == 1 and label in wide]
    x = h.squeeze(b, term.tensor, *map(term.labels.index, idle))
    return _Term(x, [label for label in term.labels if label not in idle])


def _sum_out(b: Builder, term: _Term, kept: set[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    return _Term(h.reduce(b, "Sum", term.tensor, *axes), [x for x in term.labels if x in kept])


def _arrange(b: Builder, term: _Term, labels: list[str]) -> Tensor:
    """With an axis of size 1 for each label that it lacks."""
    x = h.transpose(b, term.tensor, [term.labels.index(x) for x in labels if x in term.labels])
    return h.unsqueeze(b, x, *(axis for axis, x in enumerate(labels) if x not in term.labels))


def _contract(b: Builder, left: _Term, right: _Term, kept: set[str]) -> _Term:
    shared = [label for label in left.labels if label in right.labels]
    batch, inner = [x for x in shared if x in kept], [x for x in shared if x not in kept]
    rows, columns = ([x for x in term.labels if x not in shared] for term in (left, right))
    labels = batch + rows + columns
    if not inner or left.tensor.dtype not in types.FLOATS:  # TensorRT's MatMul takes only floats
        terms = _arrange(b, left, labels + inner) * _arrange(b, right, labels + inner)
        if inner:
            h.announce_growth(b, terms, "every product of an integer matrix multiplication")
        return _sum_out(b, _Term(terms, labels + inner), set(labels))

    def sizes(term: _Term, wanted: list[str]) -> list[Tensor]:
        return [b.size(term.tensor, term.labels.index(label)) for label in wanted]

    def matrices(term: _Term, first: list[str], second: list[str]) -> Tensor:
        x = _arrange(b, term, batch + first + second)
        if len(first) == len(second) == 1:
            return x
        sides = h.product(b, sizes(term, first)), h.product(b, sizes(term, second))
        return h.reshape(b, x, *sizes(term, batch), *sides)

    y = matrices(left, rows, inner) @ matrices(right, inner, columns)
    if not len(rows) == len(columns) == 1:
        y = h.reshape(b, y, *h.get_sizes(b, y)[:-2], *sizes(left, rows), *sizes(right, columns))
    return _Term(y, labels)
