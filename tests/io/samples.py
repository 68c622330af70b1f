"""Models with a big tensor in every place that can hold one."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper


def weights(name, seed=0, count=2048):
    return numpy_helper.from_array(np.random.default_rng(seed).random(count, np.float32), name)


def model_of(nodes=(), initializers=()):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2048]) for name in "xy")
    graph = helper.make_graph(nodes, "main", [x], [y], initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def adder(seed=0):
    return model_of([helper.make_node("Add", ["x", "w"], ["y"], "add")], [weights("w", seed)])


def constant(output, seed):
    return helper.make_node("Constant", [], [output], value=weights("", seed))


def typed(name, data_type, count=6000):
    values = np.arange(count) % 7 - (3 if data_type == TensorProto.INT64 else 0)
    values = values.astype(helper.tensor_dtype_to_np_dtype(data_type))
    return helper.make_tensor(name, data_type, [count], values)


def everywhere():
    indices = numpy_helper.from_array(np.arange(2048), "indices")
    sparse = helper.make_sparse_tensor(weights("sparse", 1), indices, [4096])
    inner = helper.make_graph([constant("c", 2)], "inner", [], [], [weights("deep", 3)])
    holder = helper.make_node(
        "Holder", [], ["h"], domain="test", body=inner, bodies=[inner], one=sparse, some=[sparse]
    )
    holder.attribute.append(helper.make_attribute("tensors", [weights("a", 4), weights("b", 5)]))
    holder.attribute.append(helper.make_attribute("ints", list(range(3000))))
    kinds = [TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.INT64, TensorProto.UINT64]
    initializers = [typed(f"typed{kind}", kind) for kind in [*kinds, TensorProto.DOUBLE]]
    initializers += [weights("big", 6), weights("small", 7, count=3)]
    initializers[-2].doc_string = "a field that follows the data"
    model = model_of([constant("k", 8), holder], initializers)
    model.graph.sparse_initializer.append(sparse)
    function = helper.make_function("test", "F", [], ["f"], [constant("f", 9)], model.opset_import)
    function.attribute_proto.append(helper.make_attribute("default", weights("", 10)))
    model.functions.append(function)
    model.training_info.add().initialization.CopyFrom(inner)
    return model


def external(location, **entries):
    model = adder()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return model


def saved(model, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def saved_with_data(model, path):
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.symlink_to(target)
    except OSError:
        pytest.skip("this account cannot make symbolic links")
    return path


def first_weights(path):
    return onnx.load(path).graph.initializer[0].raw_data
