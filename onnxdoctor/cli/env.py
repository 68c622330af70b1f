from onnxdoctor.cli import options as flags
from onnxdoctor.cli.printing import print_page


def env(output_format: flags.OutputFormat = flags.Format.TEXT) -> None:
    """Show the TensorRT, GPU and onnxruntime found, the target, and what to install."""
    from dataclasses import asdict

    from onnxdoctor.commands.env import inspect_environment
    from onnxdoctor.report.json import document
    from onnxdoctor.report.text.environment import write_environment

    if output_format is flags.Format.JSON:
        print(document(**asdict(inspect_environment())))
    else:
        print_page(write_environment, inspect_environment())
