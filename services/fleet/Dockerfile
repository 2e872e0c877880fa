FROM python:3.14-slim-trixie
COPY services/prepare.sh services/requirements.txt /usr/src/
RUN sh /usr/src/prepare.sh /usr/src/requirements.txt
ENV PATH=/opt/wingline/bin:$PATH XDG_DATA_HOME=/data XDG_CACHE_HOME=/cache \
    WINGLINE_HOST=0.0.0.0 WINGLINE_CREDENTIALS=/credentials

COPY services/fleet/requirements.txt /usr/src/pins.txt
RUN pip install --no-cache-dir --no-deps --requirement /usr/src/pins.txt
COPY . /usr/src/wingline
RUN pip install --no-cache-dir --no-deps /usr/src/wingline

USER 10001:10001
# Compiled for any CPU of this architecture. numba reads only a cache that it could write to.
ENV NUMBA_CACHE_DIR=/home/wingline/kernels NUMBA_CPU_NAME=generic
RUN python -c "from wingline.execution.detour.steering import load_avoider; load_avoider()"

EXPOSE 50055 50057 50065/udp
HEALTHCHECK --interval=10s --timeout=10s --start-period=1m \
    CMD ["wingline", "status", "--service", "fleet"]
CMD ["wingline", "serve", "fleet"]
