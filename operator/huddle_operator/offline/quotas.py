"""Counts the pods in files against ResourceQuotas, as the API server would."""

from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.raw import Json, dig
from huddle_operator.read.kinds import QUOTA
from huddle_operator.read.quotas import Headroom, quota_of, scale_of, usage_of


class QuotaAdmission:
    def __init__(self, cache: ClusterCache, pods: list[Json]) -> None:
        """A quota that was written by hand has no `status.used`, so the given pods are counted against it."""
        self._cache = cache
        self._quotas: dict[str, list[tuple[Json, Headroom]]] = {}
        for obj in cache.store.all(QUOTA):
            self._quotas.setdefault(obj["metadata"]["namespace"], []).append((obj, Headroom([quota_of(obj)])))
        for pod in pods:
            for obj, headroom in self._quotas.get(pod["metadata"]["namespace"], ()):
                ended = dig(pod, "status", "phase") in ("Succeeded", "Failed")
                if not (ended or dig(obj, "status", "used")):
                    headroom.take(usage_of(pod), 1)

    def refusal(self, pod: Json) -> str:
        """Return why the pod could not be created. If it could, count it and return an empty string."""
        if not (quotas := self._quotas.get(pod["metadata"]["namespace"])):
            return ""
        usage = usage_of(pod)
        if cause := next(filter(None, (headroom.admits(usage, 1)[1] for _, headroom in quotas)), ""):
            return cause
        for _, headroom in quotas:
            headroom.take(usage, 1)
        return ""

    def finish(self, now: float) -> None:
        """Give the cache each quota with the `status.used` that it would have by now."""
        for obj, headroom in (each for quotas in self._quotas.values() for each in quotas):
            hard, left = quota_of(obj).hard, headroom.left()[obj["metadata"]["name"]]
            used = {name: f"{hard[name] - left[name]}{'m' if scale_of(name) > 1 else ''}" for name in hard}
            self._cache.apply({**obj, "status": {"used": used}}, now)
