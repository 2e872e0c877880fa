# docs/guides/deploy.md describes how to push the images and create the secret.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [ground, drones]
labels:
  - pairs: {app.kubernetes.io/part-of: wingline}
    includeTemplates: true
images:
  - {name: wingline-planner, newTag: 0.1.0}
  - {name: wingline-trainer, newTag: 0.1.0}
  - {name: wingline-jetson-roi-streamer, newTag: 0.1.0}
  - {name: wingline-jetson-detector, newTag: 0.1.0}
  - {name: wingline-jetson-bandwidth-probe, newTag: 0.1.0}
  - {name: wingline-jetson-fleet, newTag: 0.1.0}
