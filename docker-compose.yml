# Wingline on a workstation: `docker compose up`. docs/deployment.md has the settings, which come
# from the shell or from a file named .env beside this one.
name: wingline

x-service: &service
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local
    options: {max-size: 10m, max-file: "3"}

x-on-board: &on-board
  <<: *service
  depends_on:
    redis: {condition: service_healthy}

x-bus: &bus
  WINGLINE_REDIS_URL: unix:///run/wingline/redis.sock
  WINGLINE_FRAME_RING: /run/wingline/frames
  WINGLINE_DEBUG:

services:
  planner:
    <<: *service
    build: {context: ., dockerfile: services/planner/Dockerfile}
    environment:
      WINGLINE_POLICY:
      WINGLINE_PLANNER_WORKERS:
      WINGLINE_DEBUG:
    ports: ["127.0.0.1:50051:50051"]
    volumes:
      - credentials:/credentials
      - policies:/data
      - runs:/runs:ro
      - ${WINGLINE_FILES:-./examples}:/files:ro

  trainer:
    <<: *service
    build:
      context: .
      dockerfile: services/trainer/Dockerfile
      args: [TORCH_INDEX]
    # Niceness applies only within a container; this gives video and planning priority.
    cpu_shares: 32
    environment:
      WINGLINE_MAX_RUNS:
      WINGLINE_DEBUG:
    ports: ["127.0.0.1:50056:50056"]
    volumes:
      - credentials:/credentials
      - runs:/runs

  roi-streamer:
    <<: *on-board
    build: {context: ., dockerfile: services/roi-streamer/Dockerfile}
    environment:
      <<: *bus
      WINGLINE_DETECTOR_HOST: detector
      WINGLINE_HTTP_PORT: ${WINGLINE_HTTP_PORT:-8080}
      WINGLINE_RTSP_PORT: ${WINGLINE_RTSP_PORT:-8554}
      WINGLINE_SOURCE:
      WINGLINE_CODEC:
      WINGLINE_DRONE_NUMBER:
      WINGLINE_SIGHTINGS_LIMIT_MB:
    # Published ports equal container ports, because the services report them to the station.
    ports:
      - 127.0.0.1:${WINGLINE_HTTP_PORT:-8080}:${WINGLINE_HTTP_PORT:-8080}
      - 127.0.0.1:${WINGLINE_RTSP_PORT:-8554}:${WINGLINE_RTSP_PORT:-8554}
      - 127.0.0.1:${WINGLINE_RTSP_PORT:-8554}:${WINGLINE_RTSP_PORT:-8554}/udp
      - 127.0.0.1:50053:50053
    volumes:
      - credentials:/credentials
      - bus:/run/wingline
      - settings:/data
      - recordings:/recordings
      - ${WINGLINE_FILES:-./examples}:/files:ro

  detector:
    <<: *on-board
    build: {context: ., dockerfile: services/detector/Dockerfile}
    environment:
      <<: *bus
      WINGLINE_MODELS_FOLDER: /files
      WINGLINE_MODEL:
      WINGLINE_CLASSES:
      WINGLINE_DETECTOR_BUDGET:
      WINGLINE_DETECTOR_THREADS:
      HF_ENDPOINT: ${HF_ENDPOINT:-https://huggingface.co}
    ports: ["127.0.0.1:50052:50052"]
    volumes:
      - credentials:/credentials
      - bus:/run/wingline
      - settings:/data
      - models:/cache
      - ${WINGLINE_FILES:-./examples}:/files:ro

  bandwidth-probe:
    <<: *on-board
    build: {context: ., dockerfile: services/bandwidth-probe/Dockerfile}
    environment: *bus
    ports:
      - 127.0.0.1:50054:50054
      - 127.0.0.1:50064:50064
      - 127.0.0.1:50064:50064/udp
    volumes:
      - credentials:/credentials
      - bus:/run/wingline

  fleet:
    <<: *on-board
    build: {context: ., dockerfile: services/fleet/Dockerfile}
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
    ports:
      - 127.0.0.1:50055:50055
      - 127.0.0.1:50057:50057
      - 127.0.0.1:50065:50065/udp
    volumes:
      - credentials:/credentials
      - bus:/run/wingline
      - flights:/data

  # No network and no persistence: only containers that mount the `bus` volume can connect.
  redis:
    <<: *service
    image: redis:8.12-alpine
    user: redis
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
  flights:
  models:
  policies:
  recordings:
  runs:
  settings:
  # Redis's socket and the frame ring, in memory. The ring is sparse, so only frames use space.
  bus:
    driver_opts: {type: tmpfs, device: tmpfs, o: "size=384m,mode=1777"}
