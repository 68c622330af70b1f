from onnxdoctor.cli import options as flags
from onnxdoctor.cli.printing import print_page


def rules(output_format: flags.OutputFormat = flags.Format.TEXT) -> None:
    """List the rules, and which have a fix."""
    from onnxdoctor.linter.registry import documented_rules
    from onnxdoctor.report import json
    from onnxdoctor.report.text.rules import write_rules

    if output_format is flags.Format.JSON:
        print(json.document(rules=[json.rule_entry(rule) for rule in documented_rules()]))
    else:
        print_page(write_rules, documented_rules())
