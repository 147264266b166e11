# freshrank beside your own Kafka, Redis and object store. docs/deploy.md gives the commands.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - settings.yaml
  - serve.yaml
  - stream.yaml
  - train.yaml
images:
  - name: freshrank
    newName: freshrank # where you pushed the image
    newTag: 0.1.0
