"""The tones of alerts and new sightings."""

import time
from collections.abc import Generator
from typing import NamedTuple

import miniaudio
import numpy as np

from wingline.errors import WinglineError

_SAMPLE_RATE_HZ = 44_100
_BUFFER_MS = 100
_DRAIN_S = 0.4
_RAMP_S = 0.01


class Tone(NamedTuple):
    frequencies_hz: tuple[float, ...]  # One note each; 0 is a rest.
    note_duration_s: float
    amplitude: float


WARNING_TONE = Tone((1320, 880) * 3, 0.14, 0.8)
CAUTION_TONE = Tone((740, 0, 740), 0.14, 0.6)
SIGHTING_TONE = Tone((1046, 1568), 0.06, 0.25)


def synthesize_pcm(tone: Tone) -> bytes:
    """Return mono 16-bit samples. Each note is ramped, so that it does not click."""
    times_s = np.arange(round(tone.note_duration_s * _SAMPLE_RATE_HZ)) / _SAMPLE_RATE_HZ
    envelope = np.minimum(np.minimum(times_s, times_s[::-1]) / _RAMP_S, 1)
    notes = envelope * np.sin(2 * np.pi * np.outer(tone.frequencies_hz, times_s))
    return (32_767 * tone.amplitude * notes).astype(np.int16).tobytes()


def play_tone(tone: Tone) -> None:
    """Block while `tone` plays. The device is opened each time, as the default may change."""
    pcm = synthesize_pcm(tone)

    def iter_chunks() -> Generator[bytes, int]:
        offset, frame_count = 0, (yield b"")
        while True:
            start, offset = offset, offset + 2 * frame_count
            frame_count = yield pcm[start:offset]

    next(chunks := iter_chunks())
    # The null back end would discard the tone without an error.
    backends = [backend for backend in miniaudio.Backend if backend is not miniaudio.Backend.NULL]
    try:
        with miniaudio.PlaybackDevice(
            nchannels=1, sample_rate=_SAMPLE_RATE_HZ, buffersize_msec=_BUFFER_MS, backends=backends
        ) as device:
            device.start(chunks)
            time.sleep(len(pcm) / 2 / _SAMPLE_RATE_HZ + _DRAIN_S)
    except miniaudio.MiniaudioError as error:
        raise WinglineError(f"no audio device can be opened: {error.args[0]}") from error
