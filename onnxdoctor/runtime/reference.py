from onnxdoctor.runtime.compare.golden import ReferenceRunner as Reference  # TEMP
from onnxdoctor.runtime.compare.tolerance import precision_of  # TEMP
from onnxdoctor.runtime.ort import find_unknown_nodes as foreign_nodes  # TEMP

__all__ = ["Reference", "foreign_nodes", "precision_of"]  # TEMP
