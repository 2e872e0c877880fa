# All egress is denied, including DNS. Ingress is allowed by namespace label.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: clients-and-monitoring
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [planner, trainer]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {wingline/client: "true"}
      ports: [{port: grpc}]
    - from:
        - namespaceSelector:
            matchLabels: {wingline/monitoring: "true"}
      ports: [{port: metrics}]
