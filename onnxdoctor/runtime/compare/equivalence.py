from onnxdoctor.runtime.compare.comparator import Comparator as Baseline  # TEMP
from onnxdoctor.runtime.compare.comparator import Comparison  # TEMP

__all__ = ["Baseline", "Comparison"]  # TEMP
