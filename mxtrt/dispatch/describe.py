"""The report of a model's routes and builds."""

from dataclasses import replace

from mxtrt.dispatch.routes import Routes
from mxtrt.program import MXNET, SELECT, SUPPRESS, Segment
from mxtrt.report import Report, SegmentReport


def describe(routes: Routes, last_call_seconds: float | None) -> Report:
    router, native = routes.current, routes.backend == "native"
    target, builds = router.factory.target, [*router.chunks.all, *router.whole.all]
    library = "MXNet's own TensorRT" if native else target.engine_kind
    report = Report(routes.backend, routes.reason, target.device, library, router.whole.precision)
    if not builds:
        return report
    build = router.latest or builds[-1]
    program, findings = build.program, build.findings
    verified_on = "real input" if findings.on_real_input else "made-up input"
    return replace(
        report,
        builds=len(builds),
        shapes={name: str(limits) for name, limits in program.ranges.items()},
        segments=list(map(describe_segment, program.segments)),
        rewrites=list(program.rewrites),
        fp32_nodes=list(findings.fp32_nodes),
        products=findings.products if build.precision == "fp32" and target.gpu else None,
        references=list(findings.references),
        verified_on=verified_on if findings.references else None,
        error=findings.error,
        mxnet_error=findings.mxnet_error,
        build_seconds=build.seconds,
        from_cache=build.reused,
        latency_ms=None if last_call_seconds is None else last_call_seconds * 1e3,
    )


def describe_segment(segment: Segment) -> SegmentReport:
    details = {
        SELECT: "the best {count} scores, for {node}",
        SUPPRESS: "up to {count} boxes, for {node}",
        MXNET: "{node} ({reason})",
    }
    plain = "{nodes} node(s)" if "nodes" in segment.attrs else "as built"
    return SegmentReport(segment.kind, details.get(segment.kind, plain).format_map(segment.attrs))
