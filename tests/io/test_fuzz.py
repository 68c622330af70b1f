from benchmarks.fuzz_reader import fuzz


def test_the_reader_agrees_with_onnx_on_mutated_models(tmp_path):
    # The last two start with bytes that look like UTF-16.
    outcomes = fuzz(tmp_path, [*range(300), 941, 13131])
    assert len(outcomes) == 3
    assert min(outcomes.values()) > 10
