#!/usr/bin/env bash
# Run the command, then keep the container alive until GStreamer has closed the camera's session.
# A container's exit kills its processes, and a killed client can hang the board's CSI daemon.
"$@" <&0 &
command_pid=$!
trap 'kill -TERM "$command_pid"' INT TERM
# A trapped signal interrupts `wait`. The last one returns the command's own status.
while kill -0 "$command_pid" 2>/dev/null; do
    wait "$command_pid"
done
wait "$command_pid"
exit_status=$?
trap '' INT TERM

# The pipeline's guard process bounds this wait.
while pgrep --exact gst-launch-1.0 >/dev/null; do
    sleep 0.1
done
exit "$exit_status"
