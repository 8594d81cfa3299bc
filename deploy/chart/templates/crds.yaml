{{- /* Helm never upgrades what is in crds/. These it upgrades, and neither it nor Argo CD nor Flux deletes. */}}
{{- if .Values.crds.install }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" "kustomize.toolkit.fluxcd.io/prune" "disabled" }}
{{- range regexSplit "(?m)^---$" (.Files.Get "crds.yaml") -1 }}
{{- with fromYaml . }}
{{- $kind := .spec.names.kind }}
{{- $family := hasPrefix "GPU" $kind | ternary "gpu" (eq .spec.group "sriovnetwork.openshift.io" | ternary "sriov" "fpga") }}
{{- if or (has $family $.Values.families) (has $kind (list "SriovOperatorConfig" "SriovNetworkPoolConfig")) }}
{{- $_ := set .metadata "annotations" $keep }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
