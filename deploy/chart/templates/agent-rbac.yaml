{{ include "rootport.account" (list . "rootport-agent") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "rootport.metadata" (list . "rootport-agent") | nindent 2 }}
rules:
  {{- include "rootport.stateRules" (list . "" "list, watch") | trim | nindent 2 }}
  {{- include "rootport.stateRules" (list . "/status" "patch") | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rootport-agent
  labels: {{- include "rootport.labels" . | nindent 4 }}
{{- if has "fpga" .Values.families }}
# To find which function a starting container wants, and whether it may.
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [fpga.intel.com], resources: [acceleratorfunctions], verbs: [list]}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: rootport-own-node
  labels: {{- include "rootport.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [sriovnetwork.openshift.io, rootport.dev]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [sriovnetworknodestates/status, gpunodestates/status, fpganodestates/status]
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:rootport-agent'
  validations:
    - expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [request.name]
      message: an agent may write only the state of its own node
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: rootport-own-node
  labels: {{- include "rootport.labels" . | nindent 4 }}
spec:
  policyName: rootport-own-node
  validationActions: [Deny]
