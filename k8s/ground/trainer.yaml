apiVersion: apps/v1
kind: Deployment
metadata:
  name: trainer
spec:
  replicas: 1
  strategy: {type: Recreate} # Its runs have one writer.
  selector:
    matchLabels: {app.kubernetes.io/name: trainer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: trainer}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: trainer
          image: wingline-trainer
          env:
            - {name: WINGLINE_METRICS_PORT, value: "9464"}
          ports:
            - {name: grpc, containerPort: 50056}
            - {name: metrics, containerPort: 9464}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          startupProbe:
            exec: &trainer-status {command: [wingline, status, --service, trainer]}
            timeoutSeconds: 10
            periodSeconds: 5
            failureThreshold: 24
          readinessProbe: {exec: *trainer-status, timeoutSeconds: 10, periodSeconds: 15}
          livenessProbe:
            {exec: *trainer-status, timeoutSeconds: 10, periodSeconds: 30, failureThreshold: 10}
          volumeMounts:
            - {name: credentials, mountPath: /credentials, readOnly: true}
            - {name: runs, mountPath: /runs}
      volumes:
        - name: credentials
          secret: {secretName: wingline-credentials, defaultMode: 0440}
        - name: runs
          persistentVolumeClaim: {claimName: runs}
---
apiVersion: v1
kind: Service
metadata:
  name: trainer
spec:
  selector: {app.kubernetes.io/name: trainer}
  ports:
    - {name: grpc, port: 50056, targetPort: grpc}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
