"""The canvas and the colours that the built-in worlds draw themselves with."""

from typing import Any

import numpy as np

WIDTH, HEIGHT = 560, 320
BLUE, ORANGE, GREEN, PINK, YELLOW = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"
INK, GREY, PALE = "#333333", "#DDDDDD", "#CDE6F5"


class Canvas:
    """A white picture, and Pillow's `pen` on it."""

    def __init__(self) -> None:
        from PIL import Image, ImageDraw  # most sweeps draw nothing

        self.image = Image.new("RGB", (WIDTH, HEIGHT), "white")
        self.pen: Any = ImageDraw.Draw(self.image)

    def disc(self, x: float, y: float, radius: float, fill: str) -> None:
        """A filled circle."""
        self.pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill)

    def pixels(self) -> np.ndarray:
        """`[H, W, 3]` bytes."""
        return np.asarray(self.image)
