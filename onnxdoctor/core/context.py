"""What a rule can look at: the model, and what the user said about it."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar, cast

from onnxdoctor.core.profile import BOUNDS, Bound, Profile
from onnxdoctor.ir.edit import find_dead_nodes
from onnxdoctor.ir.graph import Model, Node
from onnxdoctor.ir.shape_inference.specialize import SizedFacts, infer_again, infer_at_shapes
from onnxdoctor.targets import ALL, Releases

T = TypeVar("T")


@dataclass
class Context:
    """Holds for one state of the model: after an edit, make a new one."""

    model: Model
    profile: Profile = field(default_factory=Profile)
    plugins: tuple[str, ...] = ()  # names and library paths, as given
    # For fixes alone. A check must not read it: its problems say where they hold.
    targets: Releases = ALL
    unsafe: bool = False  # likewise: for a fix that has an exact way and a better, lossy one
    _memo: dict[Any, Any] = field(default_factory=dict)

    def nodes(self, *kinds: str) -> list[Node]:
        """The nodes that TensorRT's parser meets, in order; all, or those of the given kinds."""
        if not kinds:
            return self._parsed
        found = [self._by_kind[kind] for kind in kinds if kind in self._by_kind]
        if len(found) == 1:
            return found[0]
        return sorted((node for nodes in found for node in nodes), key=self._place.__getitem__)

    def at(self, bound: Bound) -> SizedFacts:
        """The facts with the inputs at one bound of the profile. Without a profile, as they are."""
        sizes = self.profile.at(bound)
        key = tuple(sorted(sizes.items()))
        if key not in self._memo:
            self._memo[key] = infer_at_shapes(self.model, sizes)
        return cast(SizedFacts, self._memo[key])

    def shared(self, analysis: Callable[["Context"], T]) -> T:
        """Run an analysis of the whole model once, however many rules and nodes ask."""
        if analysis not in self._memo:
            self._memo[analysis] = analysis(self)
        return cast(T, self._memo[analysis])

    def narrow(self, shown: list[Node], inferred: list[Node]) -> "Context":
        """One that gives rules only the `shown` nodes, once some have been `inferred` again."""
        for bound in BOUNDS:
            self.at(bound)
        memo = {key: each for key, each in self._memo.items() if isinstance(each, SizedFacts)}
        for sized in memo.values():
            infer_again(sized, inferred)
        part = replace(self, _memo=memo)
        part._parsed = list(filter(_is_parsed, shown))
        return part

    @cached_property
    def live(self) -> set[Node]:
        """The nodes that some output of the model depends on."""
        return set(self.model.graph.walk()) - self.dead

    @property
    def dead(self) -> set[Node]:
        """The others. A fix must ask this, since earlier fixes of its round have added nodes."""
        return find_dead_nodes(self.model)

    @cached_property
    def _parsed(self) -> list[Node]:
        return [node for node in self.model.graph.walk() if _is_parsed(node)]

    @cached_property
    def _by_kind(self) -> dict[str, list[Node]]:
        by_kind = defaultdict(list)
        for node in self._parsed:
            by_kind[node.kind].append(node)
        return by_kind

    @cached_property
    def _place(self) -> dict[Node, int]:
        return {node: index for index, node in enumerate(self._parsed)}


def _is_parsed(node: Node) -> bool:
    """The parser skips the other branch of an If whose condition is a weight."""
    while (owner := node.graph.owner) is not None:
        if node.graph.never_taken and owner.inputs[0].is_stored:
            return False
        node = owner
    return True
