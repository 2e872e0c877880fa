apiVersion: v1
kind: Namespace
metadata:
  name: wingline-drones
  # For the camera, the host's network and the drone's own disk.
  labels: {pod-security.kubernetes.io/enforce: privileged}
