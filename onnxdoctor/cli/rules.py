from onnxdoctor.cli import options as flags


def rules(output_format: flags.Format = "text") -> None:
    """List the rules, and which have a fix."""
    from onnxdoctor.linter.registry import list_documented_rules

    flags.print_report("rules", output_format, list_documented_rules())
