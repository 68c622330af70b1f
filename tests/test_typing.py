"""A misspelt attribute is a type error, in our code and in a third party's rule."""

import re
import subprocess
import sys

from tests.runner import ROOT

PROGRAM = """
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.graph import Node

def rewrite(b: Builder, node: Node) -> None:
    print(node.inputs[0].shape, node.graph.nodes, b.Relu(b.constant(1)).rank, node.i().op)
    print(node.inptus, node.inputs[0].shpae, node.graph.ndoes)
    print(b.constnat(1), b.Rleu(1), b.Relu(1).rnak, (node.inputs[0] + 1).dtpye)
    node.nmae = ""
"""


def test_mypy_finds_misspelt_attributes(tmp_path):
    command = [sys.executable, "-m", "mypy", "--cache-dir", tmp_path, "--follow-imports=silent"]
    ran = subprocess.run([*command, "-c", PROGRAM], cwd=ROOT, capture_output=True, text=True)
    found = re.findall(r'<string>.*has no attribute "(\w+)"', ran.stdout)
    assert found == "inptus shpae ndoes constnat Rleu rnak dtpye nmae".split(), ran.stdout
