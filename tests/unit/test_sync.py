"""How kopf's stream of gated pods is joined to the plain watch."""

from huddle_operator.kube.sync import PodSync


def test_kopf_has_caught_up_once_each_gated_pod_is_sent_or_gone():
    received = []
    sync = PodSync(lambda _: True, received.append, lambda _: None, lambda: None)
    sent, gone = ({"metadata": {"uid": uid, "resourceVersion": "1"}} for uid in "ab")
    steps = [(sync.changed, sent), (sync.changed, gone), (sync.from_kopf, sent), (sync.deleted, gone)]
    states = [sync.caught_up.is_set()]
    for step, pod in steps:
        step(pod)
        states.append(sync.caught_up.is_set())
    assert (states, received) == ([True, False, False, False, True], [sent])
