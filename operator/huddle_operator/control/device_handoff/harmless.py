"""Applies the planner's test for a harmless eviction to one pod, using fresh reads in place of the cache."""

from huddle_operator.cache.objects import Store
from huddle_operator.cache.remade import would_be_remade
from huddle_operator.control.sources import read_kinds
from huddle_operator.kube.client import Kube
from huddle_operator.kube.resources import JOBS, PODS
from huddle_operator.raw import Json, dig
from huddle_operator.read.pods import Scope, record_of
from huddle_operator.read.workloads.base import owner_of

_JOB_UID = "batch.kubernetes.io/controller-uid"
_UNCOUNTED = "batch.kubernetes.io/job-tracking"  # a finalizer, until the Job's status has the pod's end


async def can_evict(kube: Kube, pod: Json) -> bool:
    """Return whether the pod's controller would replace it and carry on.

    A Job's status lags behind its pods. So its pods that have failed or are leaving also count against its
    retries.
    """
    store, owner, namespace = Store(), owner_of(pod), pod["metadata"]["namespace"]
    store.kinds, lost = await read_kinds(kube), 0
    if owner and (owner.group, owner.kind) == (JOBS.group, JOBS.kind):
        # Pods first: one that the Job counts between the two reads is then counted twice, rather than never.
        siblings = await kube.items(PODS, namespace, labelSelector=f"{_JOB_UID}={owner.uid}")
        uids = {each["metadata"]["uid"] for each in siblings if _is_uncounted_loss(each)}
        for job in await kube.items(JOBS, namespace, fieldSelector=f"metadata.name={owner.name}"):
            store.put(job)
            uids.update(dig(job, "status", "uncountedTerminatedPods", "failed") or ())
        lost = len(uids)
    return would_be_remade([record_of(pod, Scope())] * (lost + 1), store)


def _is_uncounted_loss(pod: Json) -> bool:
    meta, phase = pod["metadata"], dig(pod, "status", "phase")
    failing = phase == "Failed" or ("deletionTimestamp" in meta and phase != "Succeeded")
    return failing and _UNCOUNTED in (meta.get("finalizers") or ())
