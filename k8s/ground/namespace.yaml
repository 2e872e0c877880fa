apiVersion: v1
kind: Namespace
metadata:
  name: wingline
  labels: {pod-security.kubernetes.io/enforce: restricted}
