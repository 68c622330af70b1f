"""A quick slice of `python -m benchmarks.predict`, and of the probe."""

import pytest

from benchmarks import probe
from benchmarks.graphs import generate
from benchmarks.predict import scoring
from benchmarks.predict.__main__ import measure


def test_check_predicts_builds_of_generated_graphs(builder, rtx_release):
    tools = {"onnxdoctor": scoring.onnxdoctor}
    count = measure(generate(1, 300), tools, builder, rtx_release, show=True)["onnxdoctor"]
    assert count["refused"] > 60 and count["built"] > 180
    assert count["caught"] >= 0.97 * count["refused"]
    assert count["false alarm"] <= 0.005 * count["built"]


@pytest.mark.parametrize("operator", ["Softmax", "SpaceToDepth"])
def test_probed_table_is_what_the_probe_finds(operator, builder, rtx_release):
    recorded = {
        limit
        for limit, releases in probe.read_table().items()
        if limit.operator == operator and rtx_release in releases
    }
    assert recorded and set(probe.measure(builder, operator, set())) == recorded


def test_probed_table_is_written_as_it_is_read():
    assert probe.format_table(probe.read_table()) == probe.TABLE.read_text(encoding="utf-8")
