apiVersion: apps/v1
kind: Deployment
metadata:
  name: freshrank-serve
spec:
  replicas: 2
  selector:
    matchLabels: { app: freshrank-serve }
  template:
    metadata:
      labels: { app: freshrank-serve }
    spec:
      containers:
        - name: serve
          image: freshrank
          args: [serve]
          envFrom:
            - configMapRef: { name: freshrank }
            - secretRef: { name: freshrank-stores }
          env:
            - { name: FRESHRANK_SERVE_HOST, value: 0.0.0.0 }
            - { name: FRESHRANK_SERVE_PORT, value: "8080" }
            - name: FRESHRANK_SERVE_API_KEY
              valueFrom:
                secretKeyRef: { name: freshrank-keys, key: FRESHRANK_SERVE_API_KEY }
            - name: FRESHRANK_SERVE_ADMIN_KEY # without it, admin calls are off
              valueFrom:
                secretKeyRef: { name: freshrank-keys, key: FRESHRANK_SERVE_ADMIN_KEY, optional: true }
          ports:
            - { name: http, containerPort: 8080 }
          startupProbe: # a new pod compiles its kernels first
            httpGet: { path: /healthz, port: http }
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 2Gi }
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
---
apiVersion: v1
kind: Service
metadata:
  name: freshrank-serve
spec:
  selector: { app: freshrank-serve }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: freshrank-serve
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: freshrank-serve }
