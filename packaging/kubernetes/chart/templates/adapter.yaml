{{- $files := dict "kube.yaml" (toYaml (dict "offers" .Values.offers)) "nvidia.yaml" (toYaml .Values.nvidiaConfig) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data: {{ toJson $files }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: fracgpu-kube, app.kubernetes.io/instance: {{ .Release.Name | quote }} }
  template:
    metadata:
      labels: {app.kubernetes.io/name: fracgpu-kube, app.kubernetes.io/instance: {{ .Release.Name | quote }} }
      annotations: {checksum/config: {{ toJson $files | sha256sum | quote }} }
    spec:
      automountServiceAccountToken: {{ .Values.dra.enabled }}
      {{- if .Values.dra.enabled }}
      serviceAccountName: {{ .Release.Name | quote }}
      {{- end }}
      priorityClassName: system-node-critical
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: adapter
          image: {{ .Values.image | quote }}
          {{- if .Values.dra.enabled }}
          args: [--dra, {{ printf "--kubelet-dir=%s" .Values.kubeletDir | quote }}, {{ printf "--gpus=%s" (join "," .Values.dra.gpus) | quote }}]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          {{- else }}
          args: [--config=/config/kube.yaml, --nvidia-config=/config/nvidia.yaml]
          {{- end }}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          # Root only because the kubelet's folders are root's. It has no capability, and no GPU.
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: fracgpu, mountPath: /run/fracgpu, readOnly: true}
            - {name: plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: pods, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: labels, mountPath: /etc/kubernetes/node-feature-discovery/features.d}
            {{- if .Values.dra.enabled }}
            # The kubelet is told the socket's path, so it must be the same in here.
            - {name: dra, mountPath: {{ printf "%s/plugins/gpu.fracgpu.io" .Values.kubeletDir | quote }} }
            - {name: registry, mountPath: {{ printf "%s/plugins_registry" .Values.kubeletDir | quote }} }
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name | quote }} } }
        - {name: fracgpu, hostPath: {path: /run/fracgpu, type: Directory}}
        - {name: plugins, hostPath: {path: {{ printf "%s/device-plugins" .Values.kubeletDir | quote }}, type: Directory}}
        - {name: pods, hostPath: {path: {{ printf "%s/pod-resources" .Values.kubeletDir | quote }}, type: Directory}}
        - {name: labels, hostPath: {path: /etc/kubernetes/node-feature-discovery/features.d, type: DirectoryOrCreate}}
        {{- if .Values.dra.enabled }}
        - {name: dra, hostPath: {path: {{ printf "%s/plugins/gpu.fracgpu.io" .Values.kubeletDir | quote }}, type: DirectoryOrCreate}}
        - {name: registry, hostPath: {path: {{ printf "%s/plugins_registry" .Values.kubeletDir | quote }}, type: Directory}}
        {{- end }}
