{{/* Objects have fixed names, because a cluster has one rootport. */}}
{{- define "rootport.labels" -}}
app.kubernetes.io/name: rootport
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "rootport.selector" -}}
app.kubernetes.io/name: rootport
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes the root and a name. */}}
{{- define "rootport.metadata" -}}
name: {{ index . 1 }}
namespace: {{ (index . 0).Release.Namespace }}
labels: {{- include "rootport.labels" (index . 0) | nindent 2 }}
{{- end }}

{{/* What both pods share. Takes the root and a component. */}}
{{- define "rootport.pod" -}}
{{- $root := index . 0 }}
{{- $values := get $root.Values (index . 1) -}}
serviceAccountName: rootport-{{ index . 1 }}
priorityClassName: {{ $values.priorityClassName | quote }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
{{- range . }}
  - name: {{ quote . }}
{{- end }}
{{- end }}
{{- end }}

{{/* What both containers share, ending in the first of their arguments. */}}
{{- define "rootport.container" -}}
{{- $root := index . 0 }}
{{- $values := get $root.Values (index . 1) -}}
name: {{ index . 1 }}
image: {{ printf "%s:%s" $root.Values.image.repository (default $root.Chart.AppVersion $root.Values.image.tag) | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
resources: {{ toJson $values.resources }}
terminationMessagePolicy: FallbackToLogsOnError
startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 2, failureThreshold: 90}
livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 3}
readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5, timeoutSeconds: 4}
args:
  - {{ index . 1 }}
  - --families={{ join "," $root.Values.families }}
  - --log-format={{ $root.Values.logFormat }}
  - --metrics-address=$(POD_IP):{{ $values.port }}
{{- range $values.extraArgs }}
  - {{ quote . }}
{{- end }}
{{- end }}

{{/* The node states of the families in use, as rules. Takes the root, a suffix and the verbs. */}}
{{- define "rootport.stateRules" -}}
{{- $kinds := dict "sriov" "sriovnetworknodestates" "gpu" "gpunodestates" "fpga" "fpganodestates" }}
{{- range (index . 0).Values.families }}
- apiGroups: [{{ eq . "sriov" | ternary "sriovnetwork.openshift.io" "rootport.dev" }}]
  resources: [{{ get $kinds . }}{{ index $ 1 }}]
  verbs: [{{ index $ 2 }}]
{{- end }}
{{- end }}

{{/* A service account, with a binding to the Role and to the ClusterRole of its name. */}}
{{- define "rootport.account" -}}
{{- $root := index . 0 }}
{{- $name := index . 1 -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "rootport.metadata" . | nindent 2 }}
{{- range list "Role" "ClusterRole" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  name: {{ $name }}
  {{- if eq . "Role" }}
  namespace: {{ $root.Release.Namespace }}
  {{- end }}
  labels: {{- include "rootport.labels" $root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ $root.Release.Namespace | quote }}}]
{{- end }}
{{- end }}
