"""Remembers which rows changed in each recent version of the overview, so that a page gets only those."""

import secrets
from collections import deque

from huddle_operator.raw import Json

_VERSIONS_KEPT = 64
#: The rows that differ between two versions, each as its table's name and its own.
Difference = set[tuple[str, str]]


class Tables:
    """One version of the overview. It never changes, so one thread may read it while another makes the next."""

    def __init__(self) -> None:
        self.rows: dict[str, Json] = {}
        # It is random, so that no version of an earlier process is taken for it.
        self.version = secrets.token_hex(8)
        self._earlier: deque[tuple[str, Difference]] = deque(maxlen=_VERSIONS_KEPT)  # the newest first

    def updated(self, rows: dict[str, Json]) -> "Tables":
        """Return the version that has these rows."""
        difference = {
            (table, name)
            for table, new in rows.items()
            for old in (self.rows.get(table, {}),)
            for name in old.keys() | new.keys()
            if name not in old or name not in new or old[name] != new[name]
        }
        if not difference:
            return self
        newer = Tables()
        newer.rows, newer._earlier = rows, self._earlier.copy()
        newer._earlier.appendleft((self.version, difference))
        return newer

    def since(self, version: str) -> Json:
        """Return the rows that have changed since that version, with None for one that has gone.

        If the version is unknown or too old, return every row, and say so with `whole`.
        """
        changed: Difference = set()
        for earlier, difference in ((self.version, changed), *self._earlier):
            changed = changed | difference
            if earlier == version:
                rows: dict[str, Json] = {}
                for table, name in changed:
                    rows.setdefault(table, {})[name] = self.rows[table].get(name)
                return {"version": self.version, "whole": False, "rows": rows}
        return {"version": self.version, "whole": True, "rows": self.rows}
