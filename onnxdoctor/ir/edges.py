"""graphsurgeon's synchronized lists, in a form that is cheap to make: a model has four a node."""

from typing import Any

from onnx_graphsurgeon.util.misc import SynchronizedList

_NEWEST = 16


class Edges(SynchronizedList):
    """Whoever makes one sets `parent_obj`, and links the first elements back to it."""

    __slots__ = ("parent_obj",)
    __init__: Any = list.__init__

    def _remove_from_elem(self, elem: Any) -> None:
        # Edits take out a tensor's oldest readers or its newest, and it can have thousands.
        edges = getattr(elem, self.field_name)
        for index in range(len(edges) - 1, max(len(edges) - _NEWEST, -1), -1):
            if edges[index] is self.parent_obj:
                list.__delitem__(edges, index)
                return
        list.remove(edges, self.parent_obj)


class Inputs(Edges):
    __slots__ = ()
    field_name = "outputs"


class Outputs(Edges):
    __slots__ = ()
    field_name = "inputs"
