# Wingline on a drone's Jetson, with JetPack 6, or with JetPack 7 if JETPACK=7:
#     docker compose -f docker-compose.jetson.yml up
# docs/deployment.md has the settings, which come from the shell or from a file named .env.
name: wingline-jetson

x-service: &service
  init: true
  restart: always
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local
    options: {max-size: 10m, max-file: "3"}

# On the host's network, the streamer can measure the radio's queue, and UDP needs no NAT.
x-on-board: &on-board
  <<: *service
  network_mode: host
  depends_on:
    redis: {condition: service_healthy}

x-build: &build
  context: .
  network: host

x-bus: &bus
  WINGLINE_REDIS_URL: unix:///run/wingline/redis.sock
  WINGLINE_FRAME_RING: /run/wingline/frames
  WINGLINE_DEBUG:

services:
  roi-streamer:
    <<: *on-board
    build: {<<: *build, dockerfile: services/roi-streamer/Dockerfile.jetson, args: [JETPACK]}
    runtime: nvidia
    environment:
      <<: *bus
      WINGLINE_SOURCE: ${WINGLINE_SOURCE-camera}
      WINGLINE_CODEC:
      WINGLINE_DRONE_NUMBER:
      WINGLINE_SIGHTINGS_LIMIT_MB:
      WINGLINE_RTP_TO:
      WINGLINE_HTTP_PORT:
      WINGLINE_RTSP_PORT:
    # Closing a CSI camera's session may take 10 s after the service's own 4 s.
    stop_grace_period: 15s
    # Video devices, by their major number. Listed under `devices`, a camera that is absent would
    # stop the container from starting, and one plugged in again would be lost.
    device_cgroup_rules: ["c 81:* rw"]
    volumes:
      - credentials:/credentials
      - bus:/run/wingline
      - settings:/data
      - recordings:/recordings
      - ${WINGLINE_FILES:-./examples}:/files:ro
      - /dev:/dev
      # For a CSI camera's /tmp/argus_socket, which is recreated whenever its daemon starts.
      - /tmp:/tmp

  detector:
    <<: *on-board
    build: {<<: *build, dockerfile: services/detector/Dockerfile.jetson, args: [JETPACK]}
    runtime: nvidia
    environment:
      <<: *bus
      WINGLINE_MODELS_FOLDER: /files
      WINGLINE_MODEL:
      WINGLINE_CLASSES:
      WINGLINE_BACKEND:
      WINGLINE_DETECTOR_BUDGET:
      HF_ENDPOINT: ${HF_ENDPOINT:-https://huggingface.co}
    volumes:
      - credentials:/credentials
      - bus:/run/wingline
      - settings:/data
      - engines:/cache
      - ${WINGLINE_FILES:-./examples}:/files:ro

  bandwidth-probe:
    <<: *on-board
    build: {<<: *build, dockerfile: services/bandwidth-probe/Dockerfile}
    cap_drop: [ALL]
    environment: *bus
    volumes:
      - credentials:/credentials
      - bus:/run/wingline

  fleet:
    <<: *on-board
    build: {<<: *build, dockerfile: services/fleet/Dockerfile}
    # Setpoints take priority over video and detection.
    cpu_shares: 4096
    cap_drop: [ALL]
    environment:
      <<: *bus
      WINGLINE_MAVLINK:
      WINGLINE_MAVLINK_SYSTEM:
      WINGLINE_CAMERA_FOV_DEG:
      WINGLINE_CAMERA_PITCH_DEG:
      WINGLINE_FLIGHT_CONTROL:
      WINGLINE_PEER_ADDRESS:
      WINGLINE_AVOIDANCE:
      WINGLINE_AVOIDANCE_POLICY:
      WINGLINE_PEER_BROADCAST:
    # An autopilot on /dev/ttyACM* or /dev/ttyUSB*.
    device_cgroup_rules: ["c 166:* rw", "c 188:* rw"]
    # An autopilot on the board's UART must be listed, since its major number varies.
    devices: ["${WINGLINE_UART:-/dev/null}"]
    group_add: [dialout]
    volumes:
      - credentials:/credentials
      - bus:/run/wingline
      - flights:/data
      - /dev:/dev

  # No network and no persistence: only containers that mount the `bus` volume can connect.
  redis:
    <<: *service
    image: redis:8.12-alpine
    user: redis
    cap_drop: [ALL]
    network_mode: none
    command: [redis-server, --port, "0", --unixsocket, /run/wingline/redis.sock,
              --unixsocketperm, "666", --save, "", --maxmemory, 64mb, --pidfile, /tmp/redis.pid]
    # Docker does not restart an unhealthy container, so the check kills a server that hangs.
    healthcheck:
      test: [CMD, sh, -c, "timeout 4 redis-cli -s /run/wingline/redis.sock ping ||
                           { xargs kill -9 </tmp/redis.pid; exit 1; }"]
      interval: 2s
      timeout: 5s
      retries: 15
    volumes:
      - bus:/run/wingline

volumes:
  credentials:
  # TensorRT's engines, and the downloaded model.
  engines:
  flights:
  recordings:
  settings:
  # Redis's socket and the frame ring, in memory. The ring is sparse, so only frames use space.
  bus:
    driver_opts: {type: tmpfs, device: tmpfs, o: "size=384m,mode=1777"}
