"""Building with the installed TensorRT, and turning its errors into findings."""

from dataclasses import replace
from pathlib import Path

from onnxdoctor.analysis.excerpt import make_excerpt_at
from onnxdoctor.commands.check_results import CheckResult
from onnxdoctor.commands.job import Job
from onnxdoctor.core.context import Context
from onnxdoctor.core.findings import Effect, Finding, Severity, Site
from onnxdoctor.core.profile import Profile
from onnxdoctor.debug.locate import add_failing_nodes, make_scratch_folder, write_as_protobuf
from onnxdoctor.io import read
from onnxdoctor.ir.graph import Node
from onnxdoctor.linter.checker import BuildFailed
from onnxdoctor.progress import report_progress
from onnxdoctor.runtime.engines import Bindings
from onnxdoctor.runtime.tensorrt import Build, describe_sizes
from onnxdoctor.targets import in_order


def build_model(
    job: Job, path: Path, timeout: float | None, profile: Profile | None = None
) -> Build:
    """With the job's profile, unless another is given."""
    report_progress("Building with TensorRT")
    with make_scratch_folder() as folder:
        readable = write_as_protobuf(read(path), folder)
        return _make_backend(job, timeout).build(readable, profile or job.profile, (), None)


def locate_failure(build: Build, job: Job, path: Path, timeout: float | None) -> Build:
    return add_failing_nodes(build, read(path), _make_backend(job, timeout))


def _make_backend(job: Job, timeout: float | None) -> Bindings:
    return Bindings(job.targets[-1].release, job.plugins, timeout=timeout)


def add_build(result: CheckResult, job: Job, context: Context, build: Build) -> CheckResult:
    """`build` is of the same model as `context`."""
    findings = [*result.findings, *_make_findings(build, result, job, context)]
    findings.sort(key=lambda finding: list(Severity).index(finding.severity))
    return replace(result, findings=tuple(findings), build=build)


def _make_findings(build: Build, result: CheckResult, job: Job, context: Context) -> list[Finding]:
    if build.status == "built" and build.reason and not build.guessed:
        site = Site("", "", (), f"{build.runtime}: {build.reason}")
        cure = (
            f"onnxruntime runs those shapes, but it built only for {describe_sizes(build.sizes)}. "
            "Give the range that you need with --min-shape and --max-shape."
        )
        releases = tuple(in_order(job.releases))
        return [
            Finding(BuildFailed.name, Severity.WARNING, Effect.REFUSED, (site,), releases, cure)
        ]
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
            f"The shapes were guessed ({describe_sizes(build.sizes)}), and may be "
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
