"""Every name that Huddle reads from or writes to a pod. These are public and never change."""

GROUP = "huddle.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
PREFIX = f"{GROUP}/"
SYSTEM_NAMESPACE = "huddle-system"

HOSTNAME = "kubernetes.io/hostname"
NAMESPACE_NAME = "kubernetes.io/metadata.name"  # a label that the API server puts on every namespace
DEFAULT_SCHEDULER = "default-scheduler"
#: The node labels that `huddle import topology` writes are this prefix and a level. The levels run fine to coarse.
TOPOLOGY_PREFIX = f"topology.{PREFIX}"
TOPOLOGY_LEVELS = ("rack", "block", "zone", "level-4", "level-5", "level-6", "level-7", "level-8")

GATE = PREFIX + "placement"
GKE_GATE_PREFIX = "gke.io/topology-aware-auto-"

# Written by users.
GANG = PREFIX + "gang"
GANG_SIZE = PREFIX + "gang-size"
RANK = PREFIX + "rank"
POLICY = PREFIX + "policy"
REQUIRED_LEVEL = PREFIX + "required-level"
PREFERRED_LEVEL = PREFIX + "preferred-level"
MAX_WAIT = PREFIX + "max-wait"
SEGMENT_SIZE = PREFIX + "segment-size"
SEGMENT_LEVEL = PREFIX + "segment-level"
PIPELINE_SIZE = PREFIX + "pipeline-size"
DURATION = PREFIX + "duration"
RESERVATION = PREFIX + "reservation"
NETWORK_PROFILE = PREFIX + "network-profile"
MAX_LATENCY = PREFIX + "max-latency"
BACKUP = PREFIX + "backup"
SLOWDOWN = PREFIX + "slowdown"
RESTART_COST = PREFIX + "restart-cost"
SPREAD_LEVEL = PREFIX + "spread-level"
SPARES = PREFIX + "spares"
MIN_SIZE = PREFIX + "min-size"
TEAM = PREFIX + "team"

#: The keys that a policy may give a default for.
DEFAULTABLE = (
    REQUIRED_LEVEL,
    PREFERRED_LEVEL,
    MAX_WAIT,
    SEGMENT_SIZE,
    SEGMENT_LEVEL,
    PIPELINE_SIZE,
    DURATION,
    RESERVATION,
    MAX_LATENCY,
    BACKUP,
    SLOWDOWN,
    RESTART_COST,
    SPREAD_LEVEL,
    SPARES,
    MIN_SIZE,
    TEAM,
)
#: These are about one pod. All others are about the gang, and its pods must agree on them.
PER_POD = (RANK, NETWORK_PROFILE, MAX_LATENCY, BACKUP)
MAY_BE_LABELS = (GANG, GANG_SIZE, RANK)
USER_KEYS = (*MAY_BE_LABELS, POLICY, NETWORK_PROFILE, *DEFAULTABLE)

# Written by Huddle.
RELEASED_GATE = PREFIX + "released-gate"  # the gate that was lifted; marks a pod as placed by Huddle
PINNED_AT = PREFIX + "pinned-at"  # starts the bind deadline
PROFILE_APPLIED = PREFIX + "network-profile-applied"  # the name of the profile that was injected
PROFILE_ERROR = PREFIX + "network-profile-error"  # why the webhook could not inject it
OWN_KEYS = (RELEASED_GATE, PINNED_AT, PROFILE_APPLIED, PROFILE_ERROR)

RESERVED_TAINT = PREFIX + "reserved"
PROTECTED = PREFIX + "protected"  # on a node: the autoscalers' annotations that Huddle has set
REQUEST = PREFIX + "node-request"  # a label on each object of a request for nodes; the value is its name
REQUEST_PREFIX = "huddle-nodes-"  # of the names of those objects
MAKE_ROOM = PREFIX + "make-room"  # on a Gang: the gangs that `huddle defrag --apply` lets it move
MOVE_TO = PREFIX + "move-to"  # on a Gang: the nodes on which an administrator wants it to restart
#: A label on a workload that Huddle has suspended. Its value is the workload's UID.
STOPPED = PREFIX + "stopped"
#: An annotation beside that label. It has the id of the gang whose pods must go before the workload is resumed.
STOPPED_GANG = PREFIX + "stopped-gang"

MAX_GANG_SIZE = 10_000
MAX_ANNOTATION_LENGTH = 4096
