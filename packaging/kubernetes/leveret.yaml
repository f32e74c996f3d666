# A cluster of three nodes. Make its secret first, and name your copy of the image below:
#   kubectl create secret generic leveret \
#     --from-literal=cluster-secret="$(openssl rand -hex 32)" \
#     --from-literal=admin-password="$(openssl rand -hex 16)"
#   kubectl apply -f leveret.yaml
# docs/containers.md has the rest.

# What clients use. Any node that is ready serves them.
apiVersion: v1
kind: Service
metadata:
  name: leveret
  labels: {app.kubernetes.io/name: leveret}
spec:
  selector: {app.kubernetes.io/name: leveret}
  ports:
    - {name: amqp, port: 5672, targetPort: amqp}
    - {name: http, port: 15672, targetPort: http}
---
# The nodes' names for each other. No node is ready before it has found the others.
apiVersion: v1
kind: Service
metadata:
  name: leveret-peers
  labels: {app.kubernetes.io/name: leveret}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: leveret}
  ports:
    - {name: peers, port: 25672, targetPort: peers}
    - {name: metrics, port: 15692, targetPort: metrics}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: leveret
  labels: {app.kubernetes.io/name: leveret}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: leveret}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: leveret
  labels: {app.kubernetes.io/name: leveret}
spec:
  serviceName: leveret-peers
  replicas: 3
  # Founding takes all three nodes, and a restart two, so none may wait for another to be ready.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: leveret}
  template:
    metadata:
      labels: {app.kubernetes.io/name: leveret}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: leveret}
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: leveret}
      containers:
        - name: leveret
          # No registry has the image. Build the Containerfile, and push it to one of yours.
          image: registry.example.com/leveret:latest
          env:
            - name: LEVERET_NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - {name: LEVERET_CLUSTER_LISTEN, value: ":25672"}
            - name: LEVERET_CLUSTER_PEERS
              value: leveret-0.leveret-peers:25672,leveret-1.leveret-peers:25672,leveret-2.leveret-peers:25672
            - {name: LEVERET_CLUSTER_SECRET_FILE, value: /etc/leveret/secret/cluster-secret}
            - {name: LEVERET_DEFAULT_PASSWORD_FILE, value: /etc/leveret/secret/admin-password}
            - {name: LEVERET_METRICS_LISTEN, value: ":15692"}
          ports:
            - {name: amqp, containerPort: 5672}
            - {name: http, containerPort: 15672}
            - {name: metrics, containerPort: 15692}
            - {name: peers, containerPort: 25672}
          # A node answers this without a leader too. A restart would not bring a majority back.
          startupProbe:
            httpGet: {path: /api/cluster, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /api/cluster, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Ready means caught up, so an update waits for that before it takes the next node.
          # An election is over before three probes have failed.
          readinessProbe:
            httpGet: {path: /api/health/checks/ready-to-serve-clients, port: http}
            periodSeconds: 3
            timeoutSeconds: 2
            failureThreshold: 3
          resources:
            # Any node may lead, so all need the same. A CPU limit would delay heartbeats.
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/leveret}
            - {name: secret, mountPath: /etc/leveret/secret, readOnly: true}
      volumes:
        - name: secret
          secret: {secretName: leveret, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
