{{/*
The chart has no copy of the manifests. Its folder `manifests` is a link to the one that `kubectl apply -k` reads,
and the templates apply the values to the objects there.
*/}}

{{/*
Prints the objects that one kustomization lists. It takes `root`, the kustomization's `folder`, and the `values` for
the pods in it.
*/}}
{{- define "huddle.kustomization" }}
{{- range $name := (.root.Files.Get (print .folder "/kustomization.yaml") | fromYaml).resources }}
  {{- $path := print $.folder "/" $name }}
  {{- if not (hasSuffix ".yaml" $name) }}
    {{- include "huddle.kustomization" (dict "root" $.root "folder" $path "values" $.values) }}
  {{- else }}
    {{- range $text := $.root.Files.Get $path | splitList "\n---\n" }}
      {{- include "huddle.object" (dict "root" $.root "object" (fromYaml $text) "values" $.values) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Prints one object. The Namespace is left out, because Helm needs it to exist before the release does. */}}
{{- define "huddle.object" }}
{{- $object := .object }}
{{- with $object.Error }}{{ fail . }}{{ end }}
{{- if and $object (ne $object.kind "Namespace") }}
  {{- if eq $object.kind "CustomResourceDefinition" }}
    {{- /* As templates, the CRDs are upgraded. Deleting one would delete every object of its kind, so they are kept. */}}
    {{- $_ := merge $object.metadata (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
  {{- else if has $object.kind (list "Deployment" "DaemonSet") }}
    {{- include "huddle.applyValues" . }}
  {{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}

{{/* Applies the values to a Deployment or a DaemonSet. It changes the object, and prints nothing. */}}
{{- define "huddle.applyValues" }}
{{- $values := .values }}
{{- $template := .object.spec.template }}
{{- $container := first $template.spec.containers }}
{{- if hasKey $values "replicas" }}{{ $_ := set .object.spec "replicas" $values.replicas }}{{ end }}
{{- /* The manifest's own labels win, because selectors depend on them. */}}
{{- $_ := merge $template.metadata.labels ($values.podLabels | default dict) }}
{{- with $values.podAnnotations }}{{ $_ := mergeOverwrite $template.metadata (dict "annotations" .) }}{{ end }}
{{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
  {{- $_ := unset $template.spec $field }}
  {{- with get $values $field }}{{ $_ := set $template.spec $field . }}{{ end }}
{{- end }}
{{- with .root.Values.imagePullSecrets }}{{ $_ := set $template.spec "imagePullSecrets" . }}{{ end }}
{{- $_ := set $container "image" (include "huddle.image" .root) }}
{{- with .root.Values.image.pullPolicy }}{{ $_ := set $container "imagePullPolicy" . }}{{ end }}
{{- $_ := set $container "resources" ($values.resources | default dict) }}
{{- with $values.extraArgs }}{{ $_ := set $container "args" (concat $container.args .) }}{{ end }}
{{- with $values.extraEnv }}{{ $_ := set $container "env" (concat ($container.env | default list) .) }}{{ end }}
{{- end }}

{{- define "huddle.image" }}
{{- $image := .Values.image }}
{{- required "image.repository: no image is published, so name the one that you pushed (see docs/install.md)" $image.repository }}
{{- if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end }}
{{- end }}
