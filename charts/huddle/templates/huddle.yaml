{{- if ne .Release.Namespace "huddle-system" }}
  {{- fail (printf "Huddle runs only in the namespace huddle-system, not in %s. The operator keeps its Lease and its ConfigMaps there, and the admission policies know it by that name. Add --namespace huddle-system." .Release.Namespace) }}
{{- end }}
{{- if not (.Files.Get "manifests/kustomization.yaml") }}
  {{- fail "The chart's folder `manifests` must be a link to the repository's, or a copy of it. To move the chart, use `helm package`." }}
{{- end }}
{{- include "huddle.kustomization" (dict "root" . "folder" "manifests" "values" .Values) }}
{{- range $part := list "webhook" "probe" }}
  {{- $values := get $.Values $part }}
  {{- if $values.enabled }}
    {{- include "huddle.kustomization" (dict "root" $ "folder" (print "manifests/" $part) "values" $values) }}
  {{- end }}
{{- end }}
