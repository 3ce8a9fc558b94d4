"""Teams on the real control plane."""

from huddle_operator.kube.resources import TEAMS
from huddle_operator.raw import dig
from huddle_operator.sandbox.nodes import GPU
from huddle_operator.sandbox.workloads import job
from tests.cluster.harness import custom, pod


def team(name, namespace, **quota):
    quotas = [{field: {GPU: amount} for field, amount in quota.items()}]
    return custom("Team", name, namespaces=[namespace], quotas=quotas)


async def status_of(cluster, name, test):
    async def check():
        status = dig(await cluster.kube.get(TEAMS, None, name), "status") or {}
        return status.get("resources") and test(status) and status

    return await cluster.until(check, f"the status of Team {name}")


async def test_a_guarantee_is_lent_and_taken_back_and_kubectl_shows_it(cluster, operator):
    owners = await cluster.add_namespace()
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    await cluster.create(team("borrower", cluster.namespace, limit=16), team("owner", owners, guarantee=24))
    fits = lambda status: {c["type"]: c["reason"] for c in status["conditions"]}["GuaranteeFits"]  # noqa: E731
    await status_of(cluster, "owner", lambda status: fits(status) == "Oversubscribed")
    await cluster.create(job("borrowed", 2))
    await cluster.running("borrowed", 2)
    await cluster.create(pod("extra"))
    await cluster.gang_in("extra", "Waiting", "OverLimit")
    await cluster.delete(*await cluster.pods("extra"))

    await cluster.create(job("owed", 1), namespace=owners)
    await cluster.bound("owed", 1, owners)
    stopped = await cluster.gang_in("borrowed", "Waiting")
    assert (stopped["stopped"]["cause"], stopped["team"]) == ("Reclaimed", "borrower")
    await status_of(cluster, "owner", lambda status: status["resources"][0]["used"] == 8)
    assert (await cluster.kubectl("get", "teams", "owner", "--no-headers")).split()[:4] == [
        "owner",
        "24",
        "8",
        "0",
    ]


async def test_past_use_and_the_jobs_of_a_deleted_team_survive_a_restart(cluster):
    operator = await cluster.start_operator("--lease-seconds", "6")
    heavy, light, owed = cluster.namespace, await cluster.add_namespace(), await cluster.add_namespace()
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    doomed, *_ = await cluster.create(
        team("doomed", owed, guarantee=8), team("heavy", heavy), team("light", light)
    )
    await status_of(cluster, "doomed", bool)
    await cluster.create(pod("kept"), namespace=owed)
    await cluster.create(pod("first"))
    await cluster.running("first", 1)
    assert (await cluster.gang_in("kept", "Bound", namespace=owed))["team"] == "doomed"
    await status_of(cluster, "heavy", lambda status: status["resources"][0]["used"] == 8)
    await cluster.finish("first")
    before = await status_of(cluster, "heavy", lambda status: status["resources"][0]["used"] == 0)
    assert before["resources"][0]["pastUse"] > 0 < sum(before["gpuHours"].values())

    operator.kill()
    await cluster.delete(doomed)
    await cluster.create(pod("older"))
    await cluster.create(pod("younger"), namespace=light)
    await cluster.create(team("rich", rich := await cluster.add_namespace(), guarantee=16))
    await cluster.create(job("both", 2), namespace=rich)
    await cluster.start_operator("--lease-seconds", "6")
    await cluster.bound("younger", 1, light)
    await cluster.gang_in("both", "Waiting", namespace=rich)
    assert "deletionTimestamp" not in (await cluster.pods("kept", owed))[0]["metadata"]
    after = await status_of(cluster, "heavy", lambda status: status["waitingGangs"] == 1)
    assert after["gpuHours"] == before["gpuHours"]
