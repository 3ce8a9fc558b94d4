# `tilt up` live-updates the image on your development cluster. With no cluster or no Docker, or with
# `tilt up -- --sandbox`, it runs the sandbox instead and restarts the operator on each edit.
config.define_bool("sandbox", usage="use the sandbox even if there is a cluster")
config.define_string("listen", usage="in the sandbox, the operator's HOST:PORT (default 127.0.0.1:8080)")
settings = config.parse()

SOURCES = ["operator", "placement"]
CACHES = ["**/__pycache__"]


def has_docker():
    return str(local("docker info >/dev/null 2>&1 && echo yes || true", quiet=True)).strip() == "yes"


def on_cluster():
    docker_build(
        "huddle",
        ".",
        target="development",
        ignore=CACHES,
        container_args=[],
        live_update=[sync(folder, "/opt/source/" + folder) for folder in SOURCES],
    )
    objects = decode_yaml_stream(kustomize("manifests"))
    for obj in objects:
        if obj["kind"] == "Deployment":
            obj["spec"]["replicas"] = 1
            container = obj["spec"]["template"]["spec"]["containers"][0]
            container["image"] = "huddle"
            container["securityContext"]["readOnlyRootFilesystem"] = False  # edits are copied in
    k8s_yaml(encode_yaml_stream(objects))
    k8s_resource("huddle", port_forwards=8080)


def in_sandbox():
    venv = os.path.abspath(os.getenv("VENV", ".venv"))  # probes do not run in this folder
    huddle, link = venv + "/bin/huddle", venv + "/sandbox"
    listen = settings.get("listen", "127.0.0.1:8080")
    host, port = listen.rsplit(":", 1)
    local_resource(
        "sandbox",
        cmd=["make", "install"],
        serve_cmd=[huddle, "sandbox", "--no-operator", "--link", link],
        readiness_probe=probe(period_secs=1, exec=exec_action(["test", "-f", link + "/kubeconfig"])),
    )
    local_resource(
        "operator",
        serve_cmd=[huddle, "run", "-v", "--kubeconfig", link + "/operator.kubeconfig", "--listen", listen],
        deps=SOURCES,
        ignore=CACHES,
        resource_deps=["sandbox"],
        readiness_probe=probe(period_secs=1, http_get=http_get_action(int(port), host, path="/readyz")),
    )


if settings.get("sandbox") or not k8s_context() or not has_docker():
    in_sandbox()
else:
    on_cluster()
