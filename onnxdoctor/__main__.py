from onnxdoctor.startup import run_without_teardown, tune_process


def run() -> None:
    tune_process()  # first, since it speeds up the imports too
    from onnxdoctor.cli import main

    run_without_teardown(main)


if __name__ == "__main__":
    run()
