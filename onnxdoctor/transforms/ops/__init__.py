"""Rewrites, in files by operator. `transforms.rewrite` loads every module here.

These are the names that most of them need, in one import.
"""

from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.transforms.rewrite import rewrite

__all__ = ["Builder", "CannotFix", "Node", "Results", "Tensor", "require", "rewrite"]
