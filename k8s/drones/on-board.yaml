# One pod on each node labelled wingline/drone=true. Like docker-compose.jetson.yml, it runs a local
# Redis, since the bus never uses the radio link, and generates its own credentials.
# Network policies do not apply to the host's network: those credentials protect its ports.
# Each service's own supervisor restarts it within seconds of a hang. Liveness probes are a backstop.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: on-board
spec:
  updateStrategy: {type: OnDelete} # No automatic update during a flight.
  selector:
    matchLabels: {app.kubernetes.io/name: on-board}
  template:
    metadata:
      labels: {app.kubernetes.io/name: on-board}
    spec:
      nodeSelector: {wingline/drone: "true"}
      tolerations:
        - {key: wingline/drone, operator: Exists}
      runtimeClassName: nvidia
      hostNetwork: true
      shareProcessNamespace: true # The pod's PID 1 reaps orphaned processes.
      automountServiceAccountToken: false
      enableServiceLinks: false
      initContainers:
        # Root owns a new hostPath, and two of the services do not run as root.
        - name: own-credentials
          image: wingline-jetson-bandwidth-probe
          command: [chown, "10001:10001", /credentials, /data]
          securityContext: {runAsUser: 0}
          resources: &small
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          volumeMounts:
            - &credentials {name: state, subPath: credentials, mountPath: /credentials}
            - &flights {name: state, subPath: flights, mountPath: /data}
      containers:
        - name: roi-streamer
          image: wingline-jetson-roi-streamer
          envFrom: &settings
            - configMapRef: {name: on-board-settings}
          ports:
            - {name: page, containerPort: 8080}
            - {name: rtsp, containerPort: 8554}
            - {name: srtp, containerPort: 8554, protocol: UDP}
            - {name: streamer, containerPort: 50053}
          # No limit on CPU here: throttling would stall the video.
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext: {privileged: true} # Required for access to the camera.
          startupProbe:
            exec: &roi-streamer-status {command: [wingline, status, --service, roi-streamer]}
            timeoutSeconds: 10
            periodSeconds: 5
            failureThreshold: 24
          readinessProbe: {exec: *roi-streamer-status, timeoutSeconds: 10, periodSeconds: 15}
          livenessProbe:
            {exec: *roi-streamer-status, timeoutSeconds: 10, periodSeconds: 30, failureThreshold: 10}
          volumeMounts:
            - *credentials
            - &bus {name: bus, mountPath: /run/wingline}
            - &live-settings {name: state, subPath: settings, mountPath: /data}
            - {name: state, subPath: recordings, mountPath: /recordings}
            - {name: devices, mountPath: /dev}
            - {name: argus, mountPath: /tmp}
          terminationMessagePath: /run/termination-log # Not in the host's /dev.
        - name: detector
          image: wingline-jetson-detector
          envFrom: *settings
          ports:
            - {name: detector, containerPort: 50052}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 6Gi}
          securityContext: {allowPrivilegeEscalation: false}
          # The first start builds a TensorRT engine.
          startupProbe:
            exec: &detector-status {command: [wingline, status, --service, detector]}
            timeoutSeconds: 10
            periodSeconds: 5
            failureThreshold: 360
          readinessProbe: {exec: *detector-status, timeoutSeconds: 10, periodSeconds: 15}
          livenessProbe:
            {exec: *detector-status, timeoutSeconds: 10, periodSeconds: 30, failureThreshold: 10}
          volumeMounts:
            - *credentials
            - *bus
            - *live-settings
            - {name: state, subPath: engines, mountPath: /cache}
        - name: bandwidth-probe
          image: wingline-jetson-bandwidth-probe
          envFrom: *settings
          ports:
            - {name: probe, containerPort: 50054}
            - {name: probe-tcp, containerPort: 50064}
            - {name: probe-udp, containerPort: 50064, protocol: UDP}
          resources: *small
          securityContext: &unprivileged
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          startupProbe:
            exec: &bandwidth-probe-status {command: [wingline, status, --service, bandwidth-probe]}
            timeoutSeconds: 10
            periodSeconds: 5
            failureThreshold: 24
          readinessProbe: {exec: *bandwidth-probe-status, timeoutSeconds: 10, periodSeconds: 15}
          livenessProbe:
            {exec: *bandwidth-probe-status, timeoutSeconds: 10, periodSeconds: 30, failureThreshold: 10}
          volumeMounts: [*credentials, *bus]
        - name: fleet
          image: wingline-jetson-fleet
          envFrom: *settings
          ports:
            - {name: fleet, containerPort: 50055}
            - {name: flight, containerPort: 50057}
            - {name: peer-radio, containerPort: 50065, protocol: UDP}
          # The request is its CPU weight, which keeps setpoints on time beside the detector.
          resources:
            requests: {cpu: "1", memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext: *unprivileged
          startupProbe:
            exec: &fleet-status {command: [wingline, status, --service, fleet]}
            timeoutSeconds: 10
            periodSeconds: 5
            failureThreshold: 24
          readinessProbe: {exec: *fleet-status, timeoutSeconds: 10, periodSeconds: 15}
          # No liveness probe: it would take a busy board for a hang, and end a flight.
          volumeMounts: [*credentials, *bus, *flights]
        - name: redis
          image: redis:8.12-alpine
          args: [redis-server, --port, "0", --unixsocket, /run/wingline/redis.sock,
                 --unixsocketperm, "666", --save, "", --maxmemory, 64mb]
          resources: *small
          securityContext: {<<: *unprivileged, runAsUser: 999}
          livenessProbe: &ping
            exec: {command: [redis-cli, -s, /run/wingline/redis.sock, ping]}
            timeoutSeconds: 2
            periodSeconds: 2
            failureThreshold: 3
          readinessProbe: *ping
          volumeMounts: [*bus]
      volumes:
        - name: bus
          emptyDir: {medium: Memory, sizeLimit: 384Mi}
        - name: state
          hostPath: {path: /var/lib/wingline, type: DirectoryOrCreate}
        - name: devices
          hostPath: {path: /dev, type: Directory}
        - name: argus
          hostPath: {path: /tmp, type: Directory}
