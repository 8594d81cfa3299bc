{{- if .Values.gpu.claims.enabled }}
{{- if not (and .Values.admission.enabled (has "gpu" .Values.families)) }}
{{- fail "gpu.claims.enabled needs admission.enabled, and gpu among the families" }}
{{- end }}
{{- /* The controller fills this in. */}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "rootport.metadata" (list . "rootport-gpu-settings") | nindent 2 }}
{{- range list "raw-gpus" "gpu-claims" }}
{{- $raw := eq . "raw-gpus" }}
{{- /* An API server that loses its last policy with ConfigMap parameters stops following them until it restarts. */}}
{{- $annotations := $raw | ternary (dict "helm.sh/resource-policy" "keep") dict }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: rootport-{{ . }}
  labels: {{- include "rootport.labels" $ | nindent 4 }}
  annotations: {{ toJson $annotations }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [{{ $raw | ternary "CREATE" "UPDATE" }}]
        resources: [pods{{ if not $raw }}, pods/status{{ end }}]
  matchConditions:
    - name: not-the-controller
      expression: request.userInfo.username != 'system:serviceaccount:{{ $.Release.Namespace }}:rootport-controller'
  variables:
    - name: claim
      expression: object.metadata.?labels[?'rootport.dev/gpu-claim'].orValue('')
    - name: gated
      expression: object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'rootport.dev/gpu-claim')
  {{- if $raw }}
    - name: raw
      expression: >-
        params.?data.?resourceNames.orValue('').split(',').filter(name,
          (object.spec.containers + object.spec.?initContainers.orValue([])).exists(c,
            has(c.resources) && has(c.resources.limits) && name in c.resources.limits
            && string(c.resources.limits[name]) != '0'))
  paramKind: {apiVersion: v1, kind: ConfigMap}
  validations:
    - expression: >-
        params.?data.?rawResourceNames.orValue('') != 'forbidden'
        || variables.raw.size() == 0 || (variables.claim != '' && variables.gated)
      messageExpression: >-
        variables.raw[0] + ' is given only through a GPUClaim; name one in the label rootport.dev/gpu-claim'
      reason: Forbidden
  {{- else }}
  validations:
    - expression: variables.claim == oldObject.metadata.?labels[?'rootport.dev/gpu-claim'].orValue('')
      message: the label rootport.dev/gpu-claim cannot be changed; make a new pod
      reason: Forbidden
    - expression: >-
        variables.gated || !oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == 'rootport.dev/gpu-claim')
      message: only rootport opens the gate rootport.dev/gpu-claim; see the status of the pod's GPUClaim
      reason: Forbidden
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: rootport-{{ . }}
  labels: {{- include "rootport.labels" $ | nindent 4 }}
  annotations: {{ toJson $annotations }}
spec:
  policyName: rootport-{{ . }}
  validationActions: [Deny]
  {{- if $raw }}
  # Without the ConfigMap, Deny would refuse every pod in the cluster.
  paramRef: {name: rootport-gpu-settings, namespace: {{ quote $.Release.Namespace }}, parameterNotFoundAction: Allow}
  {{- end }}
{{- end }}
{{- end }}
