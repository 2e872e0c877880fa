# The papers' comparison, one run a pod. The last pod to finish writes the table.
apiVersion: batch/v1
kind: Job
metadata:
  name: comparison
spec:
  suspend: true # It takes hours of CPU time, so it is started manually.
  completionMode: Indexed
  completions: 78 # `wingline compare --count`
  parallelism: 8
  # A new pod resumes its index's run, once the old pod has released its lock.
  backoffLimitPerIndex: 3
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    metadata:
      labels: {app.kubernetes.io/name: comparison}
    spec:
      restartPolicy: Never
      shareProcessNamespace: true # As process 1, it would ignore SIGTERM.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: comparison
          image: wingline-trainer
          command: [wingline, compare, --output, /runs/comparison] # It reads JOB_COMPLETION_INDEX.
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "1", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: runs, mountPath: /runs}
      volumes:
        - name: runs
          persistentVolumeClaim: {claimName: comparison}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: comparison
spec:
  accessModes: [ReadWriteMany] # ReadWriteOnce is enough on a single-node cluster.
  resources:
    requests: {storage: 20Gi}
