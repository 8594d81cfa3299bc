{{- /* The controller fills these in. They are made here so that it needs no right to create any other. */}}
{{- if .Values.admission.enabled }}
apiVersion: v1
kind: Service
metadata: {{- include "rootport.metadata" (list . "rootport-admission") | nindent 2 }}
spec:
  selector: {{- include "rootport.selector" "controller" | nindent 4 }}
  ports: [{name: admission, port: 443, targetPort: admission}]
{{- if not .Values.admission.certSecret }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "rootport.metadata" (list . "rootport-admission") | nindent 2 }}
{{- end }}
{{- range list "Mutating" "Validating" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ . }}WebhookConfiguration
metadata:
  name: rootport-admission
  labels: {{- include "rootport.labels" $ | nindent 4 }}
{{- end }}
{{- end }}
