apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: wingline
resources:
  - namespace.yaml
  - planner.yaml
  - trainer.yaml
  - comparison.yaml
  - network-policies.yaml
# Every replica plans with the same policy: the shipped one, unless you put a run's
# policy.safetensors beside this file and use the two commented lines. A change rolls the pods.
configMapGenerator:
  - name: planner-policy
    # files: [policy.safetensors]
  - name: planner-settings
    literals:
      # - WINGLINE_POLICY=/policy/policy.safetensors
      - WINGLINE_METRICS_PORT=9464
      - WINGLINE_PLANNER_WORKERS=2 # The pod's CPU limit.
