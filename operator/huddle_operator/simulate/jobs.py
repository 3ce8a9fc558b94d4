"""The work that a replay submits: read from a trace, or drawn from a seed."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate

from huddle_operator.errors import InputError
from huddle_operator.files import traces
from huddle_operator.simulate.site import CARD_FAMILY, GPU_MODEL, MIB, Site
from huddle_placement.model.cards import CardRequest
from huddle_placement.model.cluster import resources
from huddle_placement.model.gang import NodeRule, Shape
from huddle_placement.model.selectors import Requirement

_MEDIAN_SECONDS, _LONGEST_SECONDS = 2 * 3600, 48 * 3600
_QOS_PRIORITY = {"BE": 0, "Burstable": 1, "LS": 2, "Guaranteed": 2}


@dataclass(frozen=True, slots=True)
class Job:
    name: str
    submitted: float  # seconds
    duration: float
    pods: int
    shape: Shape
    gpus: float  # of all its pods
    priority: int = 0


def from_trace(source: str, site: Site) -> list[Job]:
    """In order of submission, the first at time zero."""
    table = traces.read_table(source)
    match traces.format_of(table):
        case "itp":
            gpu, per_node = site.gpu, site.gpus_per_node
            jobs = [_itp_job(job, gpu, per_node) for job in traces.itp_jobs(table)]
        case "openb-pods":
            jobs = [_openb_job(pod) for pod in traces.openb_pods(table)]
        case _:
            raise InputError(
                f"{table.source}:{table.header.line}: not a trace of jobs; ITP's columns are "
                "job_id, submission_time, duration, num_gpu"
            )
    jobs.sort(key=lambda job: job.submitted)
    return [replace(job, submitted=job.submitted - jobs[0].submitted) for job in jobs]


def generate(site: Site, count: int, load: float, largest: int, seed: int) -> list[Job]:
    """Gangs of whole nodes that arrive at random, and ask for `load` of the GPUs until the last arrives.

    Sizes are the powers of two up to `largest`, each as likely as one over its square root.
    Run times are log-normal.
    """
    rng, per_node = random.Random(seed), site.gpus_per_node
    sizes = [1 << power for power in range(min(largest, site.gpus // per_node).bit_length())]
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


@cache
def _whole_gpus(resource: str, gpus: int) -> Shape:
    return Shape(resources({resource: gpus, "pods": 1}))


def _itp_job(job: traces.ItpJob, resource: str, per_node: int) -> Job:
    """The fewest equal pods that have the job's GPUs."""
    pods = max(-(-job.gpus // per_node), 1)
    each = -(-job.gpus // pods)
    return Job(job.id, job.submitted, job.duration, pods, _whole_gpus(resource, each), pods * each)


def _openb_job(pod: traces.OpenbPod) -> Job:
    percent = -(-pod.gpu_milli // 10) if pod.gpus == 1 and pod.gpu_milli else 100
    models = NodeRule("GPU model", ((Requirement(GPU_MODEL, "In", pod.gpu_models),),))
    shape = Shape(
        resources({"cpu": pod.cpu_milli, "memory": min(pod.memory_mib * MIB, 2**62), "pods": 1}),
        node_rules=(models,) if pod.gpu_models else (),
        asks=(CardRequest(CARD_FAMILY, 0, pod.gpus, percent, memory_percent=percent),) if pod.gpus else (),
    )
    duration = max(pod.deleted - (pod.created if pod.scheduled is None else pod.scheduled), 0)
    gpus = pod.gpus * percent / 100
    return Job(pod.name, pod.created, duration, 1, shape, gpus, _QOS_PRIORITY.get(pod.qos, 0))
