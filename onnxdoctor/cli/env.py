from onnxdoctor.cli import options as flags


def env(output_format: flags.Format = "text") -> None:
    """Show the TensorRT, GPU and onnxruntime found, the target, and what to install."""
    from onnxdoctor.commands.env import inspect_environment

    flags.print_report("env", output_format, inspect_environment())
