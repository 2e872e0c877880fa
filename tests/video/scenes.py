"""Generated footage: a textured ground, a camera that may pan, and one bright target."""

import math

import av
import cv2
import numpy as np

from wingline.video.access_units import open_decoder
from wingline.video.encoder import RoiEncoder
from wingline.video.pixel_format import get_planes
from wingline.vision.detections import Detections

RATE_FPS = 30
WIDTH_PX, HEIGHT_PX = 320, 192
TARGET_SIZE_PX = 32


def _generate_texture(seed, shape, low, high):
    white_noise = np.random.default_rng(seed).random(shape)
    noise = sum(sigma * cv2.GaussianBlur(white_noise, (0, 0), sigma) for sigma in (1.5, 10))
    return cv2.normalize(noise, None, low, high, cv2.NORM_MINMAX)


_GROUND = _generate_texture(0, (HEIGHT_PX, 3 * WIDTH_PX), 20, 150)
_TARGET = _generate_texture(1, (TARGET_SIZE_PX, TARGET_SIZE_PX), 190, 235)


def build_frame_from_luma(luma):
    chroma = np.full((len(luma) // 2, luma.shape[1]), 128, np.uint8)
    return av.VideoFrame.from_ndarray(np.vstack([luma, chroma]), format="yuv420p")


def render_scene_frame(index, pan_px=0, noise=0, stop_index=math.inf):
    """Return a frame and its detections. The target reverses every 100 frames."""
    luma = _GROUND[:, min(index, stop_index) * pan_px :][:, :WIDTH_PX].copy()
    left = 32 + 2 * abs((index + 100) % 200 - 100)
    luma[80 : 80 + TARGET_SIZE_PX, left : left + TARGET_SIZE_PX] = _TARGET
    if noise:
        luma += noise * np.random.default_rng(index).standard_normal(luma.shape, np.float32)
    box = [left, 80, left + TARGET_SIZE_PX, 80 + TARGET_SIZE_PX]
    image = build_frame_from_luma(luma.clip(16, 235).astype(np.uint8))
    return image, Detections.from_arrays([box], 0.8, 0, 7)


class CodecLoopback:
    """An encoder, and a decoder that receives all that it sends."""

    def __init__(self, codec="h264", **settings):
        self.encoder = RoiEncoder(RATE_FPS, codec)
        self.encoder.fixed_effort_index = 0  # The machine's load must not add a keyframe.
        assert settings.keys() <= vars(self.encoder).keys()
        vars(self.encoder).update(settings)
        self.decoder = open_decoder(codec)
        self.frame_index = 0
        self.decoded_frame = None

    def send_frame(self, image, detections, **options):
        encoded = self.encoder.encode(image, self.frame_index / RATE_FPS, detections, **options)
        self.frame_index += 1
        if encoded:
            (self.decoded_frame,) = self.decoder.decode(av.Packet(encoded.data))
        return encoded

    def send_scene_frames(self, count, **options):
        """Send the next `count` frames, and return each one's access unit or None."""
        return [
            self.send_frame(*render_scene_frame(self.frame_index, **options)) for _ in range(count)
        ]


def decode_file(path):
    with av.open(path) as container:
        return list(container.decode(video=0))


def get_luma(image):
    return get_planes(image)[0].astype(float)


def compute_psnr_db(original, decoded, box=(0, 0, None, None)):
    left, top, right, bottom = (edge and int(edge) for edge in box)
    error = (get_luma(original) - get_luma(decoded))[top:bottom, left:right]
    return 10 * np.log10(255**2 / np.square(error).mean())
