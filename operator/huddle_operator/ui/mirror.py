"""A ClusterCache that follows a feed, and answers questions about single gangs. One thread owns it."""

import logging
from collections.abc import Iterable

from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.teams import stored_past_use
from huddle_operator.control.sources import GANG
from huddle_operator.errors import MALFORMED, InputError
from huddle_operator.gangs import records
from huddle_operator.offline.load import add_gang
from huddle_operator.raw import Json, describe, group_of
from huddle_operator.read.pods import Scope
from huddle_operator.report.dry_run import DryRun
from huddle_operator.report.explain import account
from huddle_operator.report.plan import gang_names
from huddle_operator.report.stored import stored_account
from huddle_operator.ui.feed import Access, Change

log = logging.getLogger(__name__)


class Mirror:
    def __init__(self, scope: Scope) -> None:
        self.cache = ClusterCache(scope, live=False)  # as for `huddle top`: it decides nothing
        self._gangs: dict[str, dict[str, Json]] = {}  # the Gang objects, by gang key and UID
        self._keys: dict[str, str] = {}  # of the Gang objects, by UID

    def apply(self, changes: Iterable[Change], now: float, level: int = logging.WARNING) -> None:
        """Record the changes. A bad object is logged at `level` and passed over."""
        for obj, deleted in changes:
            try:
                if (group_of(obj), obj["kind"]) == GANG[:2]:
                    self._apply_gang(obj, deleted)
                elif deleted:
                    self.cache.remove(obj)
                else:
                    self.cache.apply(obj, now)
            except MALFORMED as error:
                log.log(
                    level, "%s", error if isinstance(error, InputError) else f"{describe(obj)}: {error!r}"
                )

    def refresh(self, now: float) -> None:
        self.cache.refresh(now)
        self.cache.teams.past_use = stored_past_use(self.cache.store)

    def names(self) -> dict[str, str]:
        """Return each gang's NAMESPACE/NAME, by key."""
        return {key: f"{key.partition('/')[0]}/{name}" for key, name in gang_names(self.cache).items()}

    def gang_object(self, key: str) -> Json | None:
        return max(self._gangs.get(key, {}).values(), key=records.precedence, default=None)

    def explain(self, name: str, access: Access, now: float) -> tuple[Json | None, Json | None]:
        """Return what `huddle explain` gives this user for NAMESPACE/NAME, and the Gang object."""
        self.refresh(now)
        key = next((key for key, its_name in self.names().items() if its_name == name), None)
        if key is None:
            return None, None
        state = self.cache.gang_states[key]
        if not access.is_whole:
            return stored_account(self.cache, state), self.gang_object(key)
        return account(DryRun(self.cache, now), state), self.gang_object(key)

    def _apply_gang(self, obj: Json, deleted: bool) -> None:
        uid = obj["metadata"]["uid"]
        if key := self._keys.pop(uid, None):
            del self._gangs[key][uid]
        if not deleted:
            obj["metadata"].pop("managedFields", None)
            self._keys[uid] = records.gang_key(obj)
            self._gangs.setdefault(self._keys[uid], {})[uid] = obj
        for each in {key, self._keys.get(uid)}:
            if each:
                self._load_record(each)

    def _load_record(self, key: str) -> None:
        if obj := self.gang_object(key):
            add_gang(self.cache, obj)
        else:
            del self._gangs[key]
            self.cache.drop_record(key)
            self.cache.touch(key)
