"""Every pod's record, with the indexes that spare a scan of all pods."""

from collections.abc import Iterable
from typing import TypeVar

from huddle_operator.read.pods import PodRecord

K = TypeVar("K")
_Groups = dict[str, dict[str, PodRecord]]  # each group is keyed by UID


class PodIndex:
    def __init__(self) -> None:
        self.by_uid: dict[str, PodRecord] = {}
        self.members: _Groups = {}  # by gang key
        self.by_former: _Groups = {}  # by the key that an earlier release would have given their gang
        #: The pods whose anti-affinity selects namespaces by label.
        self.selecting_namespaces: set[str] = set()
        #: The pods that use each device claim or template, by its namespace and name.
        self.by_device_claim: dict[tuple[str, str], dict[str, PodRecord]] = {}
        self.stale_device_claims: set[tuple[str, str]] = set()  # those that must be charged again
        self._loners: dict[str, PodRecord] = {}  # the pods of no gang, by holder
        self._by_node: _Groups = {}  # only Huddle's pods and pods with devices, which depend on their node

    def add(self, pod: PodRecord) -> None:
        self.by_uid[pod.uid] = pod
        if pod.member:
            self.members.setdefault(pod.holder, {})[pod.uid] = pod
        else:
            self._loners[pod.holder] = pod
        if pod.member and pod.member.former:
            self.by_former.setdefault(pod.member.former.gang.key, {})[pod.uid] = pod
        if pod.place and (pod.gate or pod.granted or pod.device_claims):
            self._by_node.setdefault(pod.place, {})[pod.uid] = pod
        for key in self._device_claims_changed(pod):
            self.by_device_claim.setdefault(key, {})[pod.uid] = pod
        if pod.repels and any("namespaceSelector" in term for term in pod.repels):
            self.selecting_namespaces.add(pod.uid)

    def pop(self, uid: str) -> PodRecord | None:
        if (pod := self.by_uid.pop(uid, None)) is None:
            return None
        if pod.member:
            _remove(self.members, pod.holder, uid)
        elif self._loners.get(pod.holder) is pod:
            del self._loners[pod.holder]
        if pod.member and pod.member.former:
            _remove(self.by_former, pod.member.former.gang.key, uid)
        _remove(self._by_node, pod.place, uid)
        for key in self._device_claims_changed(pod):
            _remove(self.by_device_claim, key, uid)
        self.selecting_namespaces.discard(uid)
        return pod

    def _device_claims_changed(self, pod: PodRecord) -> list[tuple[str, str]]:
        """Mark the pod's device claims as stale. Return their keys, or their templates' until they are made."""
        self.stale_device_claims.update((pod.namespace, each.name) for each in pod.device_claims if each.name)
        return [(pod.namespace, each.name or each.template) for each in pod.device_claims]

    def of_holder(self, holder: str) -> list[PodRecord]:
        loner = self._loners.get(holder)
        return [*self.members.get(holder, {}).values(), *([loner] if loner else [])]

    def holders(self) -> list[str]:
        return [*self.members, *self._loners]

    def depending_on(self, node: str) -> Iterable[str]:
        """Return the UIDs of the pods whose claims or status change when this node does."""
        return self._by_node.get(node, ())


def _remove(groups: dict[K, dict[str, PodRecord]], key: K, uid: str) -> None:
    if uid in groups.get(key, ()):
        del groups[key][uid]
        if not groups[key]:
            del groups[key]
