apiVersion: apps/v1
kind: Deployment
metadata:
  name: planner
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: planner}
  template:
    metadata:
      labels: {app.kubernetes.io/name: planner}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: planner}
      containers:
        - name: planner
          image: wingline-planner
          envFrom:
            - configMapRef: {name: planner-settings}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          startupProbe:
            exec: &planner-status {command: [wingline, status, --service, planner]}
            timeoutSeconds: 10
            periodSeconds: 5
            failureThreshold: 36
          readinessProbe: {exec: *planner-status, timeoutSeconds: 10, periodSeconds: 15}
          livenessProbe:
            {exec: *planner-status, timeoutSeconds: 10, periodSeconds: 30, failureThreshold: 10}
          # Wait for the Service to stop routing new connections to the pod.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          volumeMounts:
            - {name: credentials, mountPath: /credentials, readOnly: true}
            - {name: policy, mountPath: /policy, readOnly: true}
            # `wingline policy deploy` would reach only one replica, so this disables it.
            - {name: nothing, mountPath: /data, readOnly: true}
      volumes:
        - name: credentials
          secret: {secretName: wingline-credentials, defaultMode: 0440}
        - name: policy
          configMap: {name: planner-policy}
        - name: nothing
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: planner
spec:
  selector: {app.kubernetes.io/name: planner}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: planner
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: planner}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 80}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: planner
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: planner}
