FROM python:3.14-slim-trixie
COPY services/prepare.sh services/requirements.txt /usr/src/
RUN sh /usr/src/prepare.sh /usr/src/requirements.txt
ENV PATH=/opt/wingline/bin:$PATH XDG_DATA_HOME=/data XDG_CACHE_HOME=/cache \
    WINGLINE_HOST=0.0.0.0 WINGLINE_CREDENTIALS=/credentials

# rasterio's wheel links it, and the slim image lacks it.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        libexpat1 \
    && rm -rf /var/lib/apt/lists/*
COPY services/planner/requirements.txt /usr/src/pins.txt
RUN pip install --no-cache-dir --no-deps --requirement /usr/src/pins.txt
COPY . /usr/src/wingline
RUN pip install --no-cache-dir --no-deps /usr/src/wingline

USER 10001:10001
# Compiled for any CPU of this architecture. numba reads only a cache that it could write to.
ENV NUMBA_CACHE_DIR=/home/wingline/kernels NUMBA_CPU_NAME=generic
RUN python -c "from wingline.planning.warm_up import warm_up; warm_up()" \
    && python -c "from wingline.missions.flight import warm_up; warm_up.compile_search_kernels()"

EXPOSE 50051
HEALTHCHECK --interval=10s --timeout=10s --start-period=2m \
    CMD ["wingline", "status", "--service", "planner"]
CMD ["wingline", "serve", "planner"]
