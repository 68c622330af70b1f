from onnxdoctor.transforms.ops.reduce import reduces_nothing as reduces_nothing  # TEMP
from onnxdoctor.transforms.ops.reshape import is_partial_shape as is_partial_shape  # TEMP
