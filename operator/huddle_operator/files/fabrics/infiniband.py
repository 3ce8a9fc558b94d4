"""Reads the output of `ibnetdiscover`: a record for each switch and adapter, with a line for each cable."""

import re
from collections import Counter, defaultdict

from huddle_operator.api.values import shown
from huddle_operator.errors import InputError
from huddle_operator.files.fabrics.wiring import Wiring
from huddle_operator.words import counted, listed

_RECORD = re.compile(r'^[ \t]*+(Switch|Ca|Rt)[ \t]++\d++[ \t]++"([^"\n]++)"(?:[^"\n]*+"(.*)")?', re.MULTILINE)
_CABLE = re.compile(r'\[\d+\][^"]*"([^"]+)"\[\d+\]')
#: An adapter keeps its maker's description until its host sets one. An aggregation node is part of a switch.
_NO_HOST = re.compile(
    r"^$|^MT\d+ |Mellanox|ConnectX|BlueField|Aggregation Node|^(QLogic|Intel) |^localhost\b"
)
#: What installers call a machine, and the hosts of NVIDIA's fabric manager.
_DOUBTFUL = re.compile(r"^(ubuntu|debian|linux|\(none\))$|ufm", re.IGNORECASE)


def is_dump(text: str) -> bool:
    return bool(_RECORD.search(text))


def parse_dump(text: str, source: str) -> Wiring:
    described, cables = _records(text, source)
    switches = _switch_names({guid: words for guid, (kind, words) in described.items() if kind == "Switch"})
    if not switches:
        raise InputError(f"{source}: there is no switch; run ibnetdiscover on a host whose link is up")
    adapters = {guid: words for guid, (kind, words) in described.items() if kind == "Ca"}
    hosts: dict[str, set[str]] = defaultdict(set)
    nameless = 0
    for guid, words in adapters.items():
        if _NO_HOST.search(words):
            nameless += "Aggregation Node" not in words
        else:
            hosts[words.split()[0]].update(switches[peer] for peer in cables[guid] if peer in switches)
    remarks = []
    if nameless:
        remarks.append(
            f"left out {counted(nameless, 'adapter')} whose description has no host name, or only localhost; "
            "the service rdma-ndd sets it"
        )
    if loose := sorted(host for host, leaves in hosts.items() if not leaves):
        remarks.append(f"left out, as they are on no switch: {listed(loose, 20)}")
    return Wiring(
        {host: leaves for host, leaves in hosts.items() if leaves},
        {
            name: {switches[peer] for peer in cables[guid] if peer in switches}
            for guid, name in switches.items()
        },
        remarks,
        two_way=True,
        doubtful={host for host in hosts if _DOUBTFUL.search(host)},
    )


def _records(text: str, source: str) -> tuple[dict[str, tuple[str, str]], dict[str, set[str]]]:
    """Return each device's kind and description, and the devices that it is cabled to."""
    described: dict[str, tuple[str, str]] = {}
    cables: dict[str, set[str]] = defaultdict(set)
    first_seen: dict[str, int] = {}
    device = ""
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        if record := _RECORD.match(line):
            device = record[2]
            described[device] = (record[1], (record[3] or "").strip())
        elif device and (cable := _CABLE.match(line)):
            cables[device].add(cable[1])
            cables[cable[1]].add(device)
            first_seen.setdefault(cable[1], number)
        elif re.match(r"\[\d+\]|(Switch|Ca|Rt)\s+\d", line):
            raise InputError(
                f"{source}:{number}: {shown(line)} is cut or changed; save ibnetdiscover's output again"
            )
    for peer, number in first_seen.items():
        if peer not in described:
            raise InputError(
                f"{source}:{number}: {shown(peer)} has no record; save all of ibnetdiscover's output"
            )
    return described, cables


def _switch_names(descriptions: dict[str, str]) -> dict[str, str]:
    """Name a switch `leaf-1` for `MF0;leaf-1:MQM9700/U1`. Switches that are described alike keep their GUIDs."""
    names = {guid: re.sub(r"^MF\d+;([^:]+):.*", r"\1", words) for guid, words in descriptions.items()}
    uses = Counter(names.values())
    return {guid: name if name and uses[name] == 1 else guid for guid, name in names.items()}
