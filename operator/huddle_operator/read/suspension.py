"""The kinds of workload that can be suspended, and the field that does it for each.

A controller deletes the pods of a suspended workload without counting them as failures. It makes new ones
when the workload is resumed.
"""

from typing import NamedTuple

from huddle_operator.raw import Json, dig
from huddle_operator.read.workloads.base import ResourceKind
from huddle_operator.read.workloads.table import Entry, Table, steps


class Switch(NamedTuple):
    """The field of one kind that stops a workload."""

    kind: ResourceKind
    path: tuple[str, ...] = ("spec", "suspend")
    stopped: bool = True  # the field's value while the workload is stopped
    needs: tuple[str, ...] = ()  # a field that must be true, or the controller rejects the suspension
    wraps: bool = False  # it runs as one workload of another kind, which it owns

    def is_stopped(self, obj: Json) -> bool:
        return dig(obj, *self.path) is self.stopped

    def patch(self, *, stop: bool) -> Json:
        """Return the merge patch that stops or resumes a workload."""
        patch: Json = {self.path[-1]: self.stopped == stop}
        for key in reversed(self.path[:-1]):
            patch = {key: patch}
        return patch


def switch_of(entry: Entry | None) -> Switch | None:
    """Return the field that stops a workload of this kind, if it has one."""
    if entry is None or not entry.suspend:
        return None
    return Switch(
        entry.resource, tuple(steps(entry.suspend)), True, tuple(steps(entry.suspend_needs)), entry.wraps
    )


def all_switches(table: Table) -> list[Switch]:
    """Return the switch of each kind that Huddle may have stopped."""
    return [*filter(None, map(switch_of, table)), KUEUE]


#: Kueue resumes a job that it has admitted, whoever suspended it. So such a job is stopped by its Workload.
KUEUE = Switch(ResourceKind("kueue.x-k8s.io", "Workload", "workloads"), ("spec", "active"), stopped=False)
