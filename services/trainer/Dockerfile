FROM python:3.14-slim-trixie
COPY services/prepare.sh services/requirements.txt /usr/src/
RUN sh /usr/src/prepare.sh /usr/src/requirements.txt
ENV PATH=/opt/wingline/bin:$PATH XDG_DATA_HOME=/data XDG_CACHE_HOME=/cache \
    WINGLINE_HOST=0.0.0.0 WINGLINE_CREDENTIALS=/credentials WINGLINE_RUNS=/runs

COPY services/trainer/requirements.txt /usr/src/pins.txt
RUN pip install --no-cache-dir --no-deps --requirement /usr/src/pins.txt
# PyPI's torch installs gigabytes of CUDA. To train on a GPU, set this to https://pypi.org/simple.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --no-cache-dir --index-url "$TORCH_INDEX" torch==2.16.0
COPY . /usr/src/wingline
RUN pip install --no-cache-dir --no-deps /usr/src/wingline

USER 10001:10001
# Compiled for any CPU of this architecture. numba reads only a cache that it could write to.
ENV NUMBA_CACHE_DIR=/home/wingline/kernels NUMBA_CPU_NAME=generic
RUN wingline train --steps 400 -o /tmp/run && rm -r /tmp/run

EXPOSE 50056
HEALTHCHECK --interval=10s --timeout=10s --start-period=2m \
    CMD ["wingline", "status", "--service", "trainer"]
CMD ["wingline", "serve", "trainer"]
