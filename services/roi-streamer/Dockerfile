FROM python:3.14-slim-trixie
COPY services/prepare.sh services/requirements.txt /usr/src/
RUN sh /usr/src/prepare.sh /usr/src/requirements.txt
ENV PATH=/opt/wingline/bin:$PATH XDG_DATA_HOME=/data XDG_CACHE_HOME=/cache \
    WINGLINE_HOST=0.0.0.0 WINGLINE_CREDENTIALS=/credentials WINGLINE_RECORDINGS=/recordings

COPY services/roi-streamer/requirements.txt /usr/src/pins.txt
RUN pip install --no-cache-dir --no-deps --requirement /usr/src/pins.txt
COPY . /usr/src/wingline
RUN pip install --no-cache-dir --no-deps /usr/src/wingline

USER 10001:10001
EXPOSE 8080 8554 8554/udp 50053
HEALTHCHECK --interval=10s --timeout=10s --start-period=1m \
    CMD ["wingline", "status", "--service", "roi-streamer"]
CMD ["wingline", "serve", "roi-streamer"]
