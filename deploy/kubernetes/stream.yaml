# Spark runs inside this one pod. The job's offsets are in Redis, and the learner's checkpoints
# and the archive are in the object store, so the pod needs no lasting volume.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: freshrank-stream
spec:
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: freshrank-stream }
  template:
    metadata:
      labels: { app: freshrank-stream }
    spec:
      containers:
        - name: stream
          image: freshrank
          args: [stream]
          envFrom:
            - configMapRef: { name: freshrank }
            - secretRef: { name: freshrank-stores }
          env:
            - { name: FRESHRANK_SPARK_MASTER, value: "local[4,4]" } # as many as the CPU request
            - { name: FRESHRANK_STREAM_METRICS_HOST, value: 0.0.0.0 }
            - { name: FRESHRANK_STREAM_METRICS_PORT, value: "9100" }
          ports:
            - { name: metrics, containerPort: 9100 }
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: "4", memory: 12Gi }
            limits: { memory: 12Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: home, mountPath: /var/lib/freshrank }
            - { name: tmp, mountPath: /tmp }
      automountServiceAccountToken: false
      enableServiceLinks: false # their FRESHRANK_* variables would be read as settings
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      volumes:
        - { name: home, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
