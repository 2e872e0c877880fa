#!/bin/sh
# The layer that the images share: the user, its directories, and the pins in the file $1.
set -eu

groupadd --gid 10001 wingline
useradd --uid 10001 --gid 10001 --no-log-init --create-home wingline
# A new volume inherits the owner of its mount point. The directories stay empty, because Docker's
# initial copy into a volume fails when two containers do it concurrently.
install --directory --owner wingline --group wingline /cache /credentials /data /recordings /runs

python3 -m venv /opt/wingline
/opt/wingline/bin/pip install --no-cache-dir --no-deps --requirement "$1"
