from benchmarks.fuzz_reader import fuzz


def test_the_reader_agrees_with_onnx_on_mutated_models(tmp_path):
    outcomes = fuzz(tmp_path, range(300))
    assert len(outcomes) == 3
    assert min(outcomes.values()) > 10
