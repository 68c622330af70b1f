"""Building with the installed TensorRT, and turning its errors into findings."""

from dataclasses import replace
from pathlib import Path

from onnxdoctor.analysis.excerpt import make_excerpt_at
from onnxdoctor.commands.check_results import CheckResult
from onnxdoctor.commands.job import Job
from onnxdoctor.core.context import Context
from onnxdoctor.core.findings import Effect, Finding, Severity, Site
from onnxdoctor.debug.locate import build_and_locate
from onnxdoctor.io import read
from onnxdoctor.ir.graph import Node
from onnxdoctor.linter.checker import BuildFailed
from onnxdoctor.runtime import tensorrt
from onnxdoctor.targets import in_order


def add_build(
    result: CheckResult,
    job: Job,
    context: Context,
    path: Path,
    timeout: float | None,
    locate: bool = True,
) -> CheckResult:
    """`path` holds the same model as `context`."""
    build = build_and_locate(
        read(path),
        profile=job.profile,
        plugins=job.plugins,
        timeout=timeout,
        release=job.targets[-1].release,
        locate=locate,
    )
    findings = [*result.findings, *_make_findings(build, result, job, context)]
    findings.sort(key=lambda finding: list(Severity).index(finding.severity))
    return replace(result, findings=tuple(findings), build=build)


def _make_findings(
    build: tensorrt.Build, result: CheckResult, job: Job, context: Context
) -> list[Finding]:
    if build.status in ("built", "not-run"):
        return []
    nodes = {node.label: node for node in context.nodes()}
    sites = []
    for message, name in [(e.message, e.node) for e in build.errors] or [(build.reason, None)]:
        node = nodes.get(name or "")
        where = (node.label, node.kind, node.path) if node else (name or "", "", ())
        sites.append(Site(*where, f"{build.runtime}: {message}"))
    on_target = build.release in job.releases
    if all(_lacks_declared_plugin(site, nodes.get(site.name), job) for site in sites):
        severity, on_target = Severity.NOTE, False
        cure = "The plugin was declared by name only. To build here, pass --plugin LIBRARY."
    elif build.guessed:
        severity = Severity.WARNING
        cure = (
            f"The shapes were guessed ({tensorrt.describe_sizes(build.sizes)}), and may be "
            "the cause. Give real ones with --opt-shape."
        )
    elif on_target and build.status != "timeout":
        severity, cure = Severity.ERROR, BuildFailed.cure
    elif on_target:
        severity, cure = (
            Severity.WARNING,
            "The build may only be slow: allow it more time with --timeout.",
        )
    elif _is_predicted_elsewhere(sites[0], build.release, result):
        severity = Severity.NOTE
        cure = f"None needed: this is a limit of {build.runtime}, and the target does not have it."
    else:
        severity = Severity.WARNING
        cure = f"This is {build.runtime}, not the requested target. Build there to be sure."
    releases = tuple(in_order({build.release} if on_target else job.releases))
    effect = Effect.OTHER if severity is Severity.NOTE else Effect.REFUSED
    finding = Finding(BuildFailed.name, severity, effect, tuple(sites), releases, cure)
    return [replace(finding, excerpt=make_excerpt_at(nodes.get(sites[0].name), sites[0].message))]


def _lacks_declared_plugin(site: Site, node: Node | None, job: Job) -> bool:
    return node is not None and node.op in job.plugins and "plugin" in site.message.lower()


def _is_predicted_elsewhere(site: Site, release: str, result: CheckResult) -> bool:
    """Whether a rule predicts this error for the release that built, and not for the target."""
    return any(
        release in finding.releases
        and finding.severity is Severity.ERROR
        and (not site.name or site.name in finding.nodes)
        for finding in result.elsewhere
    )
