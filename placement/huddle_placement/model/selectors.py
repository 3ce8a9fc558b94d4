"""Label selectors and tolerations, with Kubernetes' meaning."""

from collections.abc import Mapping
from dataclasses import dataclass

#: A requirement with this key tests the node's name. It is not a valid label key, so it cannot clash.
NODE_NAME = "(name)"


@dataclass(frozen=True, slots=True)
class Requirement:
    key: str
    operator: str  # In, NotIn, Exists, DoesNotExist, Gt or Lt
    values: tuple[str, ...] = ()

    def admits(self, value: str | None) -> bool:
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        try:
            difference = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return difference > 0 if self.operator == "Gt" else difference < 0


#: All requirements must hold.
Selector = tuple[Requirement, ...]


def matches(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(requirement.admits(labels.get(requirement.key)) for requirement in selector)


@dataclass(frozen=True, slots=True)
class Taint:
    """A NoSchedule or NoExecute taint. PreferNoSchedule keeps no pod out, so it is not recorded."""

    key: str
    value: str = ""
    effect: str = "NoSchedule"


@dataclass(frozen=True, slots=True)
class Toleration:
    key: str = ""  # empty: any key
    value: str | None = None  # None: any value (operator Exists)
    effect: str = ""  # empty: any effect
    operator: str = "In"  # with Gt or Lt, the taint's value must be a number above or below `value`

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and (
                self.value is None or Requirement(self.key, self.operator, (self.value,)).admits(taint.value)
            )
            and self.effect in ("", taint.effect)
        )
