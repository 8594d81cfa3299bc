{{- if .Values.gpu.claims.enabled }}
{{- if not (and .Values.admission.enabled (has "gpu" .Values.families)) }}
{{- fail "gpu.claims.enabled needs admission.enabled, and gpu among the families" }}
{{- end }}
{{- /* The controller fills this in. */}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "rootport.metadata" (list . "rootport-gpu-settings") | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: rootport-gpu-claims
  labels: {{- include "rootport.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/status]}
  matchConditions:
    - name: not-the-controller
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:rootport-controller'
  variables:
    - name: claim
      expression: object.metadata.?labels[?'rootport.dev/gpu-claim'].orValue('')
    - name: gated
      expression: object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'rootport.dev/gpu-claim')
    - name: raw
      expression: >-
        params.?data.?resourceNames.orValue('').split(',').filter(name,
          (object.spec.containers + object.spec.?initContainers.orValue([])).exists(c,
            has(c.resources) && has(c.resources.limits) && name in c.resources.limits
            && string(c.resources.limits[name]) != '0'))
  validations:
    - expression: >-
        oldObject != null || params.?data.?rawResourceNames.orValue('') != 'forbidden'
        || variables.raw.size() == 0 || (variables.claim != '' && variables.gated)
      messageExpression: >-
        variables.raw[0] + ' is given only through a GPUClaim; name one in the label rootport.dev/gpu-claim'
      reason: Forbidden
    - expression: >-
        oldObject == null || variables.claim == oldObject.metadata.?labels[?'rootport.dev/gpu-claim'].orValue('')
      message: the label rootport.dev/gpu-claim cannot be changed; make a new pod
      reason: Forbidden
    - expression: >-
        oldObject == null || variables.gated
        || !oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == 'rootport.dev/gpu-claim')
      message: only rootport opens the gate rootport.dev/gpu-claim; see the status of the pod's GPUClaim
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: rootport-gpu-claims
  labels: {{- include "rootport.labels" . | nindent 4 }}
spec:
  policyName: rootport-gpu-claims
  validationActions: [Deny]
  # Without the ConfigMap, Deny would refuse every pod in the cluster.
  paramRef: {name: rootport-gpu-settings, namespace: {{ quote .Release.Namespace }}, parameterNotFoundAction: Allow}
{{- end }}
