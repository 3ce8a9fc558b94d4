{{- $files := dict "podMonitor" "podmonitor.yaml" "alerts" "alerts.yaml" "dashboard" "dashboard.json" }}
{{- range $part, $name := $files }}
  {{- $values := get $.Values.monitoring $part }}
  {{- if $values.enabled }}
    {{- $text := $.Files.Get (print "manifests/monitoring/" $name) }}
    {{- $labels := dict "app.kubernetes.io/name" "huddle" }}
    {{- $metadata := dict "name" "huddle" "namespace" $.Release.Namespace "labels" $labels }}
    {{- $object := dict }}
    {{- if eq $part "podMonitor" }}
      {{- $object = fromYaml $text }}
    {{- else if eq $part "alerts" }}
      {{- $object = dict "apiVersion" "monitoring.coreos.com/v1" "kind" "PrometheusRule" "metadata" $metadata "spec" (fromYaml $text) }}
    {{- else }}
      {{- $_ := set $metadata "name" "huddle-dashboard" }}
      {{- $_ := set $labels "grafana_dashboard" "1" }}
      {{- $object = dict "apiVersion" "v1" "kind" "ConfigMap" "metadata" $metadata "data" (dict "huddle.json" $text) }}
    {{- end }}
    {{- $_ := mergeOverwrite $object.metadata.labels ($values.labels | default dict) }}
---
{{ toYaml $object }}
  {{- end }}
{{- end }}
