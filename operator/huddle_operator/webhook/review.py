"""Answers an AdmissionReview. Every pod is allowed, whatever goes wrong."""

import base64
import logging
from typing import Protocol

import jsonpatch
import orjson

from huddle_operator.api import names
from huddle_operator.inject.fields import annotations_of
from huddle_operator.inject.pod import Changed
from huddle_operator.raw import Json, describe, dig
from huddle_operator.webhook.admission import OPT_IN, OPT_IN_LABEL, AdmissionInputs, admit

log = logging.getLogger(__name__)

_MOST_WARNINGS = 8


class InputSource(Protocol):
    """Gives what admission needs to know of the cluster. `cache.Cache` is one."""

    def inputs_for(self, namespace: str) -> AdmissionInputs: ...

    async def fresh_inputs_for(self, namespace: str, profile: str | None) -> AdmissionInputs: ...


async def review(request: Json, source: InputSource, own_namespace: str) -> Json:
    """Return the answer to the `request` of an AdmissionReview."""
    response: Json = {"uid": request["uid"], "allowed": True}
    try:
        if _is_new_pod(request) and request["namespace"] != own_namespace:
            pod, warnings = await _decide(request["object"], request["namespace"], source)
            if patch := jsonpatch.make_patch(request["object"], pod).patch:
                response |= {
                    "patchType": "JSONPatch",
                    "patch": base64.b64encode(orjson.dumps(patch)).decode(),
                }
            if warnings:
                response["warnings"] = [_warning(text) for text in warnings[:_MOST_WARNINGS]]
    except Exception:
        log.exception("admitting a pod unchanged", extra={"request": request["uid"]})
        response["warnings"] = [_warning("the webhook failed and left this pod unchanged; see its log")]
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


def _is_new_pod(request: Json) -> bool:
    return (
        request.get("operation") == "CREATE"
        and not request.get("subResource")
        and dig(request, "kind", "kind") == "Pod"
    )


async def _decide(pod: Json, namespace: str, source: InputSource) -> Changed:
    inputs = source.inputs_for(namespace)
    changed = admit(pod, inputs)
    # The API server calls only for a namespace with the label, so a cache that lacks it is behind.
    is_behind = inputs.namespace_labels.get(OPT_IN_LABEL) != OPT_IN
    if is_behind or names.PROFILE_ERROR in annotations_of(changed.obj):
        profile = annotations_of(pod).get(names.NETWORK_PROFILE)
        changed = admit(pod, await source.fresh_inputs_for(namespace, profile))
    if cause := annotations_of(changed.obj).get(names.PROFILE_ERROR):
        log.warning("%s did not get its network profile: %s", describe(pod), cause)
    return changed


def _warning(text: str) -> str:
    """Return the text without control characters, for which the API server would drop the warning."""
    return "huddle: " + "".join(letter if letter.isprintable() else " " for letter in text)
