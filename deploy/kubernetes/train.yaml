apiVersion: batch/v1
kind: CronJob
metadata:
  name: freshrank-train
spec:
  schedule: "0 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: train
              image: freshrank
              # Drop the URI to train on the archive, once that has enough history.
              args: [train, "s3://my-bucket/freshrank/data"]
              envFrom:
                - configMapRef: { name: freshrank }
                - secretRef: { name: freshrank-stores }
              env:
                - { name: FRESHRANK_SPARK_MASTER, value: "local[4,4]" }
              resources:
                requests: { cpu: "4", memory: 16Gi }
                limits: { memory: 16Gi }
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
