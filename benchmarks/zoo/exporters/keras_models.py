"""Keras' applications, and two networks of its examples, through tf2onnx."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf2onnx
from keras import layers

from benchmarks.zoo.exporters.inputs import (
    BATCH,
    HEIGHT,
    TEXT,
    VOCABULARY,
    WIDTH,
    Axis,
    Input,
    make_feed,
    to_profile,
)
from benchmarks.zoo.exporters.rounding import round_weights
from benchmarks.zoo.usage import Usage, locate_feed, save_arrays


def export_application(path: Path, model: str, side: int | None = None, **options: Any) -> Usage:
    keras.utils.set_random_seed(0)
    make = getattr(keras.applications, model)
    head = {"classes": 10, "classifier_activation": None}
    module = make(weights=None, input_shape=(side, side, 3), **head, **options)
    return _export(path, module, Input((BATCH, side or HEIGHT, side or WIDTH, 3)))


def export_unet(path: Path) -> Usage:
    keras.utils.set_random_seed(0)

    def convolve(x: Any, width: int) -> Any:
        x = layers.BatchNormalization()(layers.Conv2D(width, 3, padding="same")(x))
        return layers.Conv2D(width, 3, padding="same", activation="relu")(layers.ReLU()(x))

    x = image = keras.Input((None, None, 3))
    skips = []
    for width in (16, 32, 64):
        skips.append(convolve(x, width))
        x = layers.MaxPooling2D()(skips[-1])
    for skip in reversed(skips):
        x = layers.Conv2DTranspose(skip.shape[-1], 3, 2, padding="same")(x)
        x = convolve(layers.Concatenate()([x, skip]), skip.shape[-1])
    model = keras.Model(image, layers.Conv2D(3, 1, activation="softmax")(x))
    return _export(path, model, Input((BATCH, HEIGHT, WIDTH, 3)))


def export_recurrent(path: Path, cell: str) -> Usage:
    keras.utils.set_random_seed(0)
    ids = keras.Input((None,), dtype="int64")
    x = layers.Embedding(
        VOCABULARY, 64, embeddings_initializer=keras.initializers.RandomNormal(0, 1)
    )(ids)
    x = layers.Bidirectional(getattr(layers, cell)(64, return_sequences=True))(x)
    x = layers.Dense(4)(getattr(layers, cell)(64)(x))
    return _export(path, keras.Model(ids, x), Input((BATCH, TEXT), "ids"))


def _measure_statistics(model: Any, batch: Any) -> None:
    rng = np.random.default_rng(0)
    norms = [each for each in model.layers if isinstance(each, layers.BatchNormalization)]
    for layer in model.layers:
        if isinstance(layer, layers.Rescaling):  # Made for 0 to 255, it would flatten the noise.
            layer.scale = 0.5
        elif isinstance(layer, layers.Normalization):  # tf2onnx makes inputs of eager tensors.
            layer.mean, layer.variance = np.array(layer.mean), np.array(layer.variance)
    for norm in norms:

        def call(x: Any, norm: Any = norm, **_: object) -> Any:
            values = np.asarray(x).reshape(-1, x.shape[-1])
            norm.moving_mean.assign(values.mean(0))
            norm.moving_variance.assign(values.var(0) + 0.1 * np.square(values).mean())
            norm.gamma.assign(rng.uniform(0.4, 0.8, x.shape[-1]))
            norm.beta.assign(rng.normal(0.3, 0.1, x.shape[-1]))
            return type(norm).call(norm, x)

        norm.call = call
    model(batch)
    for norm in norms:
        del norm.call


def _export(path: Path, model: Any, only: Input) -> Usage:
    inputs = {"input": only}
    batch = make_feed(inputs, "max")["input"]
    _measure_statistics(model, batch)
    shape = [None if isinstance(dim, Axis) else dim for dim in only.dims]
    signature = [tf.TensorSpec(shape, batch.dtype, name="input")]
    function = tf.function(lambda x: {"output": model(x)}, autograph=False)
    tf2onnx.convert.from_function(function, signature, opset=17, output_path=str(path))
    round_weights(path, bits=2)
    save_arrays(locate_feed(path), make_feed(inputs))
    return Usage(to_profile(inputs))
