"""Make an ONNX model build in TensorRT with the same outputs, or learn why it can't.

The names here are the public API; nothing else is. Each is imported at its first use.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxdoctor.api import check, explain, fix, verify
    from onnxdoctor.commands.check_results import CheckResult
    from onnxdoctor.commands.explain import Explanation
    from onnxdoctor.commands.fix_results import FixResult
    from onnxdoctor.core.context import Context
    from onnxdoctor.core.findings import Effect, Finding, Severity
    from onnxdoctor.core.rule import Problem, Rule
    from onnxdoctor.debug.verify.results import Verification
    from onnxdoctor.errors import OnnxDoctorError
    from onnxdoctor.ir.graph import Node
    from onnxdoctor.targets import releases

__all__ = [
    "CheckResult",
    "Context",
    "Effect",
    "Explanation",
    "Finding",
    "FixResult",
    "Node",
    "OnnxDoctorError",
    "Problem",
    "Rule",
    "Severity",
    "Verification",
    "check",
    "explain",
    "fix",
    "releases",
    "verify",
]

_HOMES = {
    "commands.explain": ["Explanation"],
    "api": ["check", "explain", "fix", "verify"],
    "commands.check_results": ["CheckResult"],
    "commands.fix_results": ["FixResult"],
    "core.context": ["Context"],
    "core.findings": ["Effect", "Finding", "Severity"],
    "core.rule": ["Problem", "Rule"],
    "debug.verify.results": ["Verification"],
    "errors": ["OnnxDoctorError"],
    "ir.graph": ["Node"],
    "targets": ["releases"],
}

if not TYPE_CHECKING:  # so that a type checker still flags a misspelt name

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
