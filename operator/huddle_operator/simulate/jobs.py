"""The work that a replay submits: read from a trace, or drawn from a seed."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate

from huddle_operator.errors import InputError
from huddle_operator.files import traces
from huddle_operator.files.histories.history import History
from huddle_operator.offline.histories import read_trace
from huddle_operator.simulate.site import CARD_FAMILY, GPU_MODEL, MIB, Site
from huddle_placement.model.cards import CardRequest
from huddle_placement.model.cluster import resources
from huddle_placement.model.gang import NodeRule, Shape
from huddle_placement.model.selectors import Requirement

#: The team, and so the namespace, of a job that names none.
NAMESPACE = "simulated"

_MEDIAN_SECONDS, _LONGEST_SECONDS = 2 * 3600, 48 * 3600
_QOS_PRIORITY = {"BE": 0, "Burstable": 1, "LS": 2, "Guaranteed": 2}


@dataclass(frozen=True, slots=True)
class Job:
    name: str
    submitted: float  # seconds
    duration: float  # of its work, in the best place there could be
    pods: int
    shape: Shape
    gpus: float  # of all its pods
    priority: int = 0
    declared_duration: float = math.inf
    restart_cost: float = math.inf
    team: str = NAMESPACE
    min_pods: int = 0  # the fewest that it can run with, or 0 if it needs them all
    #: By level, if it has its own. Spread costs it this, and it declares that.
    slowdown: tuple[float, ...] = ()


@dataclass(frozen=True, slots=True)
class Trace:
    jobs: list[Job]  # in order of submission, the first at time zero
    origin: float = 0.0  # what the trace's own clock reads then
    unread_columns: Sequence[str] = ()
    remarks: Sequence[str] = ()  # on what was left out, assumed or changed


def from_trace(source: str, site: Site) -> Trace:
    found, unread, remarks = read_trace(source), list[str](), list[str]()
    if isinstance(found, History):
        jobs, remarks = [_itp_job(job, site) for job in found.jobs], found.remarks
    elif traces.format_of(found) == "itp":
        jobs = [_itp_job(job, site) for job in traces.itp_jobs(found)]
        unread = traces.unread_itp_columns(found)
    elif traces.format_of(found) == "openb-pods":
        jobs = [_openb_job(pod) for pod in traces.openb_pods(found)]
    else:
        raise InputError(
            f"{found.source}:{found.header.line}: not a trace of jobs; ITP's columns are job_id, submission_time, "
            "duration, num_gpu, and sacct, SWF, Helios, Acme, Philly, openb and kubectl's Jobs are read too"
        )
    jobs.sort(key=lambda job: job.submitted)
    origin = jobs[0].submitted
    return Trace([replace(job, submitted=job.submitted - origin) for job in jobs], origin, unread, remarks)


def at_load(trace: Trace, site: Site, load: float, *, relative: bool) -> Trace:
    """Speed the arrivals up or slow them down, so that the jobs ask for `load` of the GPUs until the last arrives.

    If `relative`, they ask for `load` times what they did.
    """
    gpus, span = site.gpus, trace.jobs[-1].submitted
    work = sum(job.gpus * job.duration for job in trace.jobs if job.gpus <= gpus)
    if not span or not work:
        raise InputError("--load: the trace's jobs all arrive at once, or ask for no GPU time that there is")
    offered = work / (span * gpus)
    pace = load if relative else load / offered
    remark = f"the trace asks for {offered:.1%} of the GPUs; at {pace:.4g}x its pace, it asks for {offered * pace:.1%}"
    jobs = [replace(job, submitted=round(job.submitted / pace, 3)) for job in trace.jobs]
    return replace(trace, jobs=jobs, remarks=[*trace.remarks, remark])


def generate(
    site: Site, count: int, load: float, largest: int, seed: int, sizes: Sequence[int] = ()
) -> list[Job]:
    """Return gangs of whole nodes that arrive at random, and ask for `load` of the GPUs until the last arrives.

    Unless given, sizes are the powers of two up to `largest`. Each is as likely as one over its square root.
    Run times are log-normal.
    """
    rng, per_node = random.Random(seed), site.gpus_per_node
    sizes = sizes or [1 << power for power in range(min(largest, site.gpus // per_node).bit_length())]
    pods = rng.choices(sizes, [size**-0.5 for size in sizes], k=count)
    durations = [math.ceil(min(_MEDIAN_SECONDS * rng.lognormvariate(0, 1), _LONGEST_SECONDS)) for _ in pods]
    times = list(accumulate((rng.expovariate(1) for _ in pods[1:]), initial=0.0))
    span = sum(map(math.prod, zip(pods, durations, strict=True))) * per_node / (load * site.gpus)
    shape = _whole_gpus(site.gpu, per_node)
    return [
        Job(f"job-{i}", round(time * span / (times[-1] or 1)), duration, size, shape, size * per_node)
        for i, (time, duration, size) in enumerate(zip(times, durations, pods, strict=True))
    ]


def with_priorities(jobs: Sequence[Job], classes: int, seed: int) -> list[Job]:
    rng = random.Random(f"priorities {seed}")
    return [replace(job, priority=rng.randrange(classes)) for job in jobs]


def with_true_durations(jobs: Sequence[Job]) -> list[Job]:
    """Return the jobs, with those that declare no duration declaring the length of their work."""
    return [replace(j, declared_duration=j.duration) if math.isinf(j.declared_duration) else j for j in jobs]


@cache
def _whole_gpus(resource: str, gpus: int) -> Shape:
    return Shape(resources({resource: gpus, "pods": 1}))


def of_gpus(site: Site, name: str, submitted: float, duration: float, gpus: int, nodes: int = 0) -> Job:
    """Return a job of equal pods that have this many GPUs: one for each of `nodes` if they can, or else the fewest."""
    pods = max(-(-gpus // site.gpus_per_node), 1)
    if nodes > pods and gpus and not gpus % nodes:
        pods = nodes
    each = -(-gpus // pods)
    return Job(name, submitted, duration, pods, _whole_gpus(site.gpu, each), pods * each)


def _itp_job(job: traces.TraceJob, site: Site) -> Job:
    gpus = job.gpus or job.nodes * site.gpus_per_node
    whole = of_gpus(site, job.id, job.submitted, job.duration, gpus, job.nodes)
    return replace(
        whole,
        min_pods=math.ceil(job.min_gpus * whole.pods / whole.gpus) if job.min_gpus else 0,
        priority=job.priority,
        declared_duration=job.declared_duration,
        restart_cost=job.restart_cost,
        team=job.team or NAMESPACE,
    )


def _openb_job(pod: traces.OpenbPod) -> Job:
    percent = -(-pod.gpu_milli // 10) if pod.gpus == 1 and pod.gpu_milli else 100
    models = NodeRule("GPU model", ((Requirement(GPU_MODEL, "In", pod.gpu_models),),))
    shape = Shape(
        resources({"cpu": pod.cpu_milli, "memory": min(pod.memory_mib * MIB, 2**62), "pods": 1}),
        node_rules=(models,) if pod.gpu_models else (),
        card_requests=(CardRequest(CARD_FAMILY, 0, pod.gpus, percent, memory_percent=percent),)
        if pod.gpus
        else (),
    )
    duration = max(pod.deleted - (pod.created if pod.scheduled is None else pod.scheduled), 0)
    gpus = pod.gpus * percent / 100
    return Job(pod.name, pod.created, duration, 1, shape, gpus, _QOS_PRIORITY.get(pod.qos, 0))
