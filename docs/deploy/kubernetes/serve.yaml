# The sandbox service. Only it may create pods in this namespace: see admission.yaml.
apiVersion: v1
kind: Namespace
metadata:
  name: grantfs-sandboxes
  labels: {pod-security.kubernetes.io/enforce: baseline}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: serve, namespace: grantfs}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: serve, namespace: grantfs-sandboxes}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: serve, namespace: grantfs-sandboxes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: serve}
subjects:
  - {kind: ServiceAccount, name: serve, namespace: grantfs}
---
apiVersion: v1
kind: Service
metadata: {name: serve, namespace: grantfs}
spec:
  selector: {app.kubernetes.io/name: grantfs-serve}
  ports:
    - {name: api, port: 7480, targetPort: api}
---
# The service has no credential for grantd. It passes on its callers'.
apiVersion: v1
kind: ConfigMap
metadata: {name: serve, namespace: grantfs}
data:
  node.yaml: |
    ca_file: ca.crt
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: serve, namespace: grantfs}
spec:
  replicas: 2
  selector: &serve
    matchLabels: {app.kubernetes.io/name: grantfs-serve}
  template:
    metadata:
      labels: {app.kubernetes.io/name: grantfs-serve}
    spec:
      serviceAccountName: serve
      topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: *serve}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: serve
          image: grantfs/grantd
          imagePullPolicy: IfNotPresent
          command:
            - grantfs
            - serve
            - --listen=:7480
            - --tls-cert=/etc/grantfs/tls.crt
            - --tls-key=/etc/grantfs/tls.key
            - --pods=grantfs-sandboxes
            - --pods-key=/etc/grantfs/pods.key
            - --pods-reserve=10
          env:
            - {name: GRANTD_ADDR, value: "https://$(GRANTD_SERVICE_HOST):7443"}
          ports:
            - {name: api, containerPort: 7480}
          readinessProbe:
            httpGet: {scheme: HTTPS, path: /healthz, port: api}
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            preStop: # until the nodes have stopped sending new connections here
              sleep: {seconds: 5}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: configuration, mountPath: /etc/grantfs, readOnly: true}
      volumes:
        - name: configuration
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: serve}
              - secret: {name: serve-tls}
              - secret: {name: serve-pods-key}
              - secret: {name: grantd-tls, items: [{key: tls.crt, path: ca.crt}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: serve, namespace: grantfs}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: grantfs-serve}
