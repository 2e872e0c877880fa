apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: wingline-drones
resources: [namespace.yaml, on-board.yaml]
configMapGenerator:
  - name: on-board-settings
    literals:
      - WINGLINE_SOURCE=camera
      - WINGLINE_REDIS_URL=unix:///run/wingline/redis.sock
      - WINGLINE_FRAME_RING=/run/wingline/frames
      # - WINGLINE_MAVLINK=udpin:127.0.0.1:14540
      # - WINGLINE_FLIGHT_CONTROL=1
