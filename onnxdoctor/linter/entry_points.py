"""Rules that other packages add, through the entry point group `onnxdoctor.rules`."""

from collections.abc import Collection
from importlib import metadata
from types import ModuleType

from onnxdoctor.core.rule import Rule
from onnxdoctor.errors import OnnxDoctorError

GROUP = "onnxdoctor.rules"


def find_rules_in(module: ModuleType) -> list[Rule]:
    """The rules that a module defines itself. A class with no name of its own is only a base."""
    return [
        member()
        for member in vars(module).values()
        if isinstance(member, type) and issubclass(member, Rule)
        if member.__module__ == module.__name__ and "name" in vars(member)
    ]


def load_third_party_rules(taken: Collection[str]) -> list[Rule]:
    """A rule that does not load is an error: without it, a model would pass unchecked."""
    found: dict[str, Rule] = {}
    for entry in metadata.entry_points(group=GROUP):
        try:
            for rule in _instantiate(entry.load()):
                if rule.name in taken or rule.name in found:
                    raise ValueError(f"another rule is already called '{rule.name}'")
                found[rule.name] = rule
        except Exception as error:
            package = f" of the package {entry.dist.name}" if entry.dist else ""
            raise OnnxDoctorError(
                f"The rules in {entry.value}{package} do not load: {type(error).__name__}: {error}"
            ) from error
    return list(found.values())


def _instantiate(loaded: object) -> list[Rule]:
    rules = find_rules_in(loaded) if isinstance(loaded, ModuleType) else []
    if isinstance(loaded, type) and issubclass(loaded, Rule):
        rules = [loaded()]
    if not rules or not all(hasattr(rule, "name") and hasattr(rule, "cure") for rule in rules):
        raise TypeError("expected subclasses of onnxdoctor.Rule, each with a name and a cure")
    return rules
