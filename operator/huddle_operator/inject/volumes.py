"""Adds a profile's volumes and mounts. A pod's own volume will do if it has the same files, whatever its name."""

import posixpath
from pathlib import PurePosixPath

from huddle_operator.api.network import Mount, ProfileSpec
from huddle_operator.inject.fields import append, entries, mapping, named
from huddle_operator.inject.report import Report
from huddle_operator.raw import Json

#: Fields of a volume's source that do not change which files it holds.
_TUNING = ("sizeLimit", "defaultMode", "optional", "readOnly")


class Volumes:
    """Changes one pod spec. A volume is added when the first mount needs it."""

    def __init__(self, pod_spec: Json, profile: ProfileSpec, report: Report) -> None:
        self._pod, self._profile, self._report = pod_spec, profile, report
        self._wanted = {volume["name"]: volume for volume in profile.volumes}

    def add_unmounted(self) -> None:
        mounted = {mount.name for mount in self._profile.mounts}
        for name, volume in self._wanted.items():
            if name not in mounted:
                self._add(volume)

    def mount(self, container: Json, mount: Mount) -> None:
        wanted, path = self._wanted[mount.name], _path(mount.mount_path)
        above = [m for m in entries(container, "volumeMounts") if path.is_relative_to(_mount_path(m))]
        if nearest := max(above, key=lambda m: len(_mount_path(m).parts), default=None):
            volume = named(self._pod, "volumes", nearest.get("name")) or {"name": nearest.get("name")}
            inner = str(nearest.get("subPath") or nearest.get("subPathExpr") or "")
            part = PurePosixPath(inner) / path.relative_to(_mount_path(nearest))
            if _identity(volume, str(part)) == _identity(wanted, mount.sub_path or ""):
                return
            if _mount_path(nearest) == path:
                if mount.on_conflict == "Fail":
                    subject = f"container {container.get('name')}: mount {path}"
                    self._report.conflict(subject, volume | ({"subPath": inner} if inner else {}), wanted)
                return
        entry = mount.dump() | {"name": self._name_for(wanted)}
        del entry["onConflict"]
        append(container, "volumeMounts", entry)

    def _name_for(self, wanted: Json) -> str:
        for volume in entries(self._pod, "volumes"):
            if volume.get("name") and _identity(volume) == _identity(wanted):
                return str(volume["name"])
        self._add(wanted)
        return str(wanted["name"])

    def _add(self, wanted: Json) -> None:
        if not (volume := named(self._pod, "volumes", wanted["name"])):
            append(self._pod, "volumes", wanted)
        elif _identity(volume) != _identity(wanted):
            self._report.conflict(f"volume {wanted['name']}", _source(volume), _source(wanted))


def _path(text: object) -> PurePosixPath:
    return PurePosixPath(posixpath.normpath("/" + str(text).lstrip("/")))


def _mount_path(mount: Json) -> PurePosixPath:
    return _path(mount.get("mountPath"))


def _source(volume: Json) -> Json:
    return {key: value for key, value in volume.items() if key != "name"}


def _identity(volume: Json, part: str = "") -> tuple[object, ...]:
    """Return a value that is equal for two volumes with the same files. Sizes and modes are left out."""
    if host := mapping(volume, "hostPath"):
        return "host", _path(f"{host.get('path')}/{part}")
    source = {
        kind: {key: value for key, value in mapping(volume, kind).items() if key not in _TUNING and value}
        for kind in _source(volume)
    }
    return volume.get("name"), source, _path(part)
