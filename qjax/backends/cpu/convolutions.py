"""Convolutions and their two gradients as matrix products over patches.

XLA's own gradients are some hundred times slower than the products. Here an image is `[B, …, C]`
and a kernel `[…, C, F]`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from qjax.backends.cpu.kernel import held
from qjax.backends.cpu.products import Matrix, in_layers
from qjax.tracing.graph import Op
from qjax.types import Array

Sizes = tuple[int, ...]
_WIDE = 32  # filters that a product needs to run at full speed
_MOST_PATCH_NUMBERS = 2**28
_CACHED = 2**21  # numbers of patches


class Sweep(NamedTuple):
    """How a window moves over an image, along each of its sides."""

    window: Sizes
    strides: Sizes
    margins: Sizes  # of zeros before the image
    places: Sizes

    def abreast(self, filters: int) -> int:
        """How many neighbouring places to take in one patch, as if with that many more filters."""
        fitting = [n for n in (1, 2, 3, 4) if not self.places[-1] % n and n * filters <= _WIDE]
        return max(fitting, default=1)

    def widened(self, count: int) -> "Sweep":
        """The sweep of `count` places at a time."""
        (*window, width), (*strides, stride), (*places, across) = self[:2] + self[3:]
        wide = (*window, width + (count - 1) * stride)
        return Sweep(wide, (*strides, count * stride), self.margins, (*places, across // count))

    def planar(self, channels: int) -> "Sweep":
        """The same over `[B, C, …, 1]`, where the channels are one more side."""
        return Sweep(
            *((first, *rest) for first, rest in zip((channels, 1, 0, 1), self, strict=True))
        )

    def in_groups(self, images: Array) -> Array:
        """`[groups, B / groups, …]`, so that each group's patches are used before they go cold."""
        each = math.prod((*self.places, *self.window, images.shape[-1]))
        most = min(max(_CACHED // each, 1), len(images))
        size = max(size for size in range(1, most + 1) if not len(images) % size)
        return images.reshape(-1, size, *images.shape[1:])

    def padding(self, sides: Sequence[int]) -> list[tuple[int, int]]:
        """Before and after each side."""
        reach = np.subtract(self.places, 1) * self.strides + self.window
        ends = np.maximum(reach - self.margins - np.array(sides), 0).tolist()
        return list(zip(self.margins, ends, strict=True))

    def patches(self, images: Array) -> Array:
        """`[B · places, window · C]`. Each line of a patch is one piece of memory."""
        sides = ((0, 0), *self.padding(images.shape[1:-1]), (0, 0))
        if np.any(sides):
            images = held(jnp.pad(images, sides))
        *steps, channels = (math.prod(images.shape[axis + 1 :]) for axis in range(images.ndim - 1))
        counts = (len(images), *self.places, *self.window[:-1])
        jumps = (steps[0], *np.multiply(self.strides, [*steps[1:], channels]), *steps[1:])
        axes = zip(np.indices(counts, np.uint32, sparse=True), jumps, strict=True)
        starts = sum(jnp.asarray(index * np.uint32(jump)) for index, jump in axes)
        lines = lax.gather(
            held(images.ravel()),
            held(jnp.reshape(starts, (-1, 1))),
            lax.GatherDimensionNumbers((1,), (), (0,)),
            (self.window[-1] * channels,),
            mode="promise_in_bounds",
        )
        return held(lines).reshape(len(images) * math.prod(self.places), -1)


def _forward(images: Array, kernel: Array, sweep: Sweep) -> Array:
    count, stride = sweep.abreast(kernel.shape[-1]), sweep.strides[-1]
    shifts = [(place * stride, (count - 1 - place) * stride) for place in range(count)]
    others = [(0, 0)] * (kernel.ndim - 3)
    wide = jnp.concatenate([jnp.pad(kernel, [*others, x, (0, 0), (0, 0)]) for x in shifts], -1)
    weights, groups = held(wide.reshape(-1, wide.shape[-1])), sweep.in_groups(images)

    def one(group: Array) -> Array:
        return lax.dot(sweep.widened(count).patches(group), weights)

    outputs = one(images) if len(groups) == 1 else lax.map(one, held(groups))
    return held(outputs).reshape(len(images), *sweep.places, -1)


def _kernel_gradient(images: Array, slopes: Array, sweep: Sweep) -> Array:
    filters, stride, width = slopes.shape[-1], sweep.strides[-1], sweep.window[-1]
    wide = sweep.widened(count := sweep.abreast(filters))
    groups = sweep.in_groups(images)
    slopes = held(slopes).reshape(len(groups), -1, count * filters)

    def add(total: Array, group: tuple[Array, Array]) -> tuple[Array, None]:
        part = in_layers(Matrix(wide.patches(group[0]), True), group[1])
        return total + held(part.ravel()), None  # flat, or XLA has the library write it transposed

    if len(groups) == 1:
        product = in_layers(Matrix(wide.patches(images), True), slopes[0])
    else:
        zeros = jnp.zeros(count * filters * math.prod(wide.window) * images.shape[-1], jnp.float32)
        product = lax.scan(add, zeros, (held(groups), slopes))[0]
    product = held(product).reshape(*wide.window, images.shape[-1], count, filters)
    starts = enumerate(range(0, count * stride, stride))
    return held(sum(product[..., first : first + width, :, place, :] for place, first in starts))


def _spread(images: Array, kernel: Array, gaps: Sizes, margins: Sizes, places: Sizes) -> Array:
    """On an image with `gaps` between its pixels, a place meets only one in so many of the weights.

    So the places of each phase get filters of their own, over the image as it is.
    """
    for axis, (gap, margin) in enumerate(zip(gaps, margins, strict=True)):
        size = kernel.shape[axis]
        pixels = np.arange(-(margin // gap), (size - margin + gap - 2) // gap + 1)
        taps = pixels[:, None] * gap + margin - np.arange(gap)[None]
        taken = jnp.take(kernel, np.where(taps < 0, size, taps), axis, fill_value=0)
        kernel = jnp.moveaxis(taken, axis + 1, -2)
    sides, filters = len(gaps), kernel.shape[-1]
    coarse = tuple(-(-count // gap) for count, gap in zip(places, gaps, strict=True))
    before = tuple(margin // gap for margin, gap in zip(margins, gaps, strict=True))
    sweep = Sweep(kernel.shape[:sides], (1,) * sides, before, coarse)
    phases = _forward(images, kernel.reshape(*kernel.shape[: sides + 1], -1), sweep)
    order = [axis for side in range(1, sides + 1) for axis in (side, side + sides)]
    mixed = phases.reshape(len(images), *coarse, *gaps, filters).transpose(0, *order, -1)
    whole = held(mixed).reshape(len(images), *np.multiply(coarse, gaps), filters)
    return whole[(slice(None), *map(slice, places))]


def convolve(op: Op, left: Array, order: Sequence[int], right: Array) -> Array | None:
    """A `conv_general_dilated` of `left.transpose(order)`; None for a kind that is left to XLA."""
    given, (result,) = op.params, op.outputs
    (batch, feature, *sides), (filters, depth, *taps), out = given["dimension_numbers"]
    places, margins = tuple(result.shape[x] for x in out[2:]), tuple(x for x, _ in given["padding"])
    window, ones = tuple(right.shape[axis] for axis in taps), (1,) * len(sides)
    strides, gaps, spacing = (given[x] for x in ("window_strides", "lhs_dilation", "rhs_dilation"))
    is_grouped = given["feature_group_count"] > 1 or given["batch_group_count"] > 1
    patch_numbers = result.aval.size // right.shape[filters] * (right.size // right.shape[filters])
    is_float = all(x.aval.dtype == jnp.float32 for x in (*op.inputs, result))
    if is_grouped or not (sides and is_float and 0 < patch_numbers < _MOST_PATCH_NUMBERS):
        return None
    kernel = jnp.transpose(right, (*taps, depth, filters))
    sums_images = feature < batch and feature == 0 and strides == gaps == ones
    batch, feature = (feature, batch) if sums_images else (batch, feature)
    axes = [order[axis] for axis in (batch, *sides, feature)]
    images = jnp.transpose(left, axes)
    planes, channels = jnp.moveaxis(images, -1, 1)[..., None], images.shape[-1]
    width = places[-1] if sums_images else window[-1]
    is_planar = axes[-1] < axes[1] and width >= max(channels, 8)  # so it needs no transpose
    if sums_images:
        sweep = Sweep(places, spacing, margins, window)
        slopes = jnp.transpose(right, (depth, *taps, filters))
        if is_planar:
            found = _kernel_gradient(planes, slopes[:, None], sweep.planar(channels))[..., 0, :]
        else:
            found = jnp.moveaxis(_kernel_gradient(images, slopes, sweep), -2, 0)
    elif spacing == gaps == ones:
        sweep = Sweep(window, strides, margins, places)
        if is_planar:
            deep = jnp.moveaxis(kernel, -2, 0)[..., None, :]
            found = _forward(planes, deep, sweep.planar(channels))[:, 0]
        else:
            found = _forward(images, kernel, sweep)
    elif spacing == strides == ones and min(margins) >= 0:
        found = _spread(images, kernel, gaps, margins, places)
    else:
        return None
    return jnp.transpose(found, np.argsort([out[0], *out[2:], out[1]]).tolist())
