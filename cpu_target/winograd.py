"""Convolution by Winograd's minimal filtering: up to four times fewer multiplications for 3x3.

A block of image patches is transformed, each point of the transform is then one matrix product,
and the results are transformed back. Rounding differs from a plain sum's by about 1e-6. A patch
whose result is not finite is computed again plainly, so NaN and infinity spread no further than
they should.
"""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from xnnc.cpu_target.multiplier import Panel
from xnnc.cpu_target.tiles import Tiling, multiply, prefetch_share
from xnnc.cpu_target.toom_cook import LARGEST_SIZE, Filtering, transform
from xnnc.ir import dims
from xnnc.ir.dims import Dim
from xnnc.ir.dtypes import FLOAT32
from xnnc.ir.graph import Node
from xnnc.passes.loops.kernel import Index, Kernel, Work, ravel, typical, unravel
from xnnc.passes.loops.storage import Memory
from xnnc.passes.loops.tir import Buffer, Cell, Value

_BLOCK_BYTES = 256 * 1024  # Of transformed patches, which should stay in the second-level cache.
# With few patches, fetching weights that were transformed beforehand (four times as many) takes
# longer than transforming them, a few channels at a time. The file stays small, too.
_FEW_PATCHES = 32
_CHANNELS_AT_A_TIME = 32
_FEWEST_TILES = 2  # For each fetch of the weights.
_SKEW = 16  # Elements between the points' matrices, so that they fall into different cache sets.
# The cost in multiply-adds of transforming one pixel, and of transforming or fetching one weight.
_PIXEL_COST, _WEIGHT_COST = 10, 4


def _patches(node: Node, outputs: tuple[int, ...]) -> tuple[Dim, ...]:
    batch, *lengths, _ = node.output.shape
    return batch, *map(dims.ceildiv, lengths, outputs)


def _transforms_late(node: Node, outputs: tuple[int, ...]) -> bool:
    is_narrow = node.inputs[1].dtype != FLOAT32  # The user has chosen small weights.
    return is_narrow or dims.bounds(dims.product(_patches(node, outputs)))[1] <= _FEW_PATCHES


def best_patch(node: Node, plain_rate: float = 1) -> tuple[int, ...] | None:
    """Return the outputs of a patch along each axis, or None if a plain convolution is as fast.

    That does `plain_rate` multiply-adds in the time of one float32 one.
    """
    attrs = node.attrs
    if {attrs["groups"], *attrs["strides"], *attrs["dilations"]} != {1}:
        return None
    filters, *window, channels = map(typical, node.inputs[1].shape)

    def cost(outputs: tuple[int, ...]) -> float:
        points = math.prod(m + r - 1 for m, r in zip(outputs, window, strict=True))
        patches = typical(dims.product(_patches(node, outputs)))
        products = filters * channels * (patches + _WEIGHT_COST)
        return points * (products + patches * (filters + channels) * _PIXEL_COST)

    choices = [range(1 + (r > 1), LARGEST_SIZE + 2 - r if r > 1 else 2) for r in window]
    best = min(itertools.product(*choices), key=cost, default=None)
    plain = typical(node.output.size) * math.prod(window) * channels / plain_rate
    return best if best and cost(best) < 0.85 * plain else None


class _Winograd:
    def __init__(self, kernel: Kernel, node: Node) -> None:
        self.kernel, self.code, self.node = kernel, kernel.code, node
        self.weights = node.inputs[1].array
        self.filters, *self.window, self.channels = self.weights.shape
        self.down, self.across = map(Filtering, node.attrs["patch"], self.window)
        self.points = self.down.size * self.across.size
        self.patches = _patches(node, node.attrs["patch"])
        self.count = dims.product(self.patches)
        self.tiling = tiling = Tiling.choose(kernel, FLOAT32, self.count, self.filters)
        self.lanes = tiling.lanes
        self.is_late = _transforms_late(node, node.attrs["patch"])
        most = max(_BLOCK_BYTES // (4 * self.points * self.channels * tiling.height), _FEWEST_TILES)
        self.block = tiling.even_block(2 * _FEW_PATCHES // tiling.height if self.is_late else most)
        splits = self.is_late and self.channels % _CHANNELS_AT_A_TIME == 0
        self.depth = _CHANNELS_AT_A_TIME if splits else self.channels
        self.chunks = self.channels // self.depth
        self.point_stride = self.block * tiling.height * self.depth + _SKEW
        # [chunk, point, patch, channel] and [patch, point, filter].
        self.pixels = kernel.scratch(self.chunks * self.points * self.point_stride, FLOAT32)
        self.sums = kernel.scratch(self.block * tiling.height * self.points * tiling.width, FLOAT32)
        # [panel, channel, tap, filter].
        by_channel = self.weights.transpose(3, 1, 2, 0).reshape(-1, self.filters)
        self.plain_weights = kernel.table(tiling.pack(by_channel))
        self.scales = np.outer(self.down.scales, self.across.scales)

    def generate(self) -> Work:
        kernel, code, tiling = self.kernel, self.code, self.tiling
        blocks, transformed = dims.ceildiv(tiling.tiles, self.block), Cell(code.integer(-1))
        for block, panel in kernel.tasks(blocks, tiling.panels):
            tiles = tiling.block(block, self.block)
            first, stop = (kernel.pin(tiling.first_row(tile)) for tile in tiles)
            for _ in transformed.on_change(block):
                for patch in code.loop(stop, first):
                    self.transform_pixels(self.corner(patch), patch - first)
            for width in tiling.panel_widths(code, panel):
                self.multiply(panel, tiling.vector_columns(code, width), tiles, first)
            for patch in code.loop(stop, first):
                corner = self.corner(patch)
                for column, lanes in self.vectors(panel):
                    self.transform_sums(corner, patch - first, panel, column, code.lane(lanes))
        per_tile = (
            self.points * (self.channels + 2 * _PIXEL_COST) * tiling.height * tiling.vectors // 2
        )
        return Work(blocks * tiling.panels, tiling.tiles * tiling.panels * per_tile)

    def vectors(self, panel: Dim) -> Iterator[tuple[Dim, int]]:
        """Loop over the vectors of a panel. Yields the columns of each, and how many they are."""
        code, tiling = self.code, self.tiling
        whole, rest = divmod(self.filters, self.lanes)
        count = dims.minimum(whole - panel * tiling.vectors, tiling.vectors)
        for vector in code.loop(count):
            yield vector * self.lanes + code.lane(self.lanes), self.lanes
        for _ in code.when(dims.equal(panel, tiling.panels - 1) if rest else 0):
            yield whole % tiling.vectors * self.lanes + code.lane(rest), rest

    def corner(self, patch: Dim) -> Index:
        """Return the image, row and column of a patch's first output."""
        image, row, column = map(self.kernel.pin, unravel(patch, self.patches))
        return image, row * self.down.outputs, column * self.across.outputs

    def pixel(self, corner: Index, offsets: Index, channel: Dim) -> Value:
        """Return an input pixel of a patch, or zero for padding."""
        x, index, inside = self.node.inputs[0], [corner[0]], []
        for axis, ((before, _), offset) in enumerate(
            zip(self.node.attrs["pads"], offsets, strict=True), 1
        ):
            at = corner[axis] + offset - before
            index.append(dims.minimum(dims.maximum(at, 0), x.shape[axis] - 1))
            inside.append(self.code.integer(-dims.equal(at, index[-1])).cast("int32"))
        value = self.kernel.read(x, (*index, channel))
        return (value.reinterpret("int32") & (inside[0] & inside[1])).reinterpret("float32")

    def stage(self, count: int) -> Buffer:
        """Return room for `count` vectors between the two axes of a transform."""
        return self.code.stack_buffer(count * self.lanes, "float32")

    def transform_pixels(self, corner: Index, slot: Dim) -> None:
        code, down, across = self.code, self.down, self.across
        stage = self.stage(self.points)
        for chunk in code.loop(self.chunks):
            for channel, lanes in code.vector_loop(self.depth, self.lanes):
                lane = code.lane(lanes)
                for column in range(across.size):
                    pixels = [
                        self.pixel(corner, (row, column), chunk * self.depth + channel)
                        for row in range(down.size)
                    ]
                    for row, value in enumerate(transform(down.input, pixels)):
                        stage.store((row * across.size + column) * self.lanes + lane, value)
                for row in range(down.size):
                    values = [
                        stage.load((row * across.size + c) * self.lanes + lane)
                        for c in range(across.size)
                    ]
                    for column, value in enumerate(transform(across.input, values)):
                        point = chunk * self.points + row * across.size + column
                        scaled = value * self.scales[row, column] if self.is_late else value
                        self.pixels.store(
                            point * self.point_stride + slot * self.depth + channel, scaled
                        )

    def plain_weight(self, panel: Dim, channel: Dim, tap: Index, column: Dim) -> Value:
        return self.plain_weights.load(self.plain_address(panel, channel, tap, column)).cast(
            "float32"
        )

    def plain_address(self, panel: Dim, channel: Dim, tap: Index, column: Dim) -> Dim:
        shape = (self.tiling.panels, self.channels, *self.window, self.tiling.width)
        return ravel((panel, channel, *tap, column), shape)

    def transformed_weights(self, panel: Dim, chunk: Dim, vectors: int) -> tuple[Memory, Dim, int]:
        """Return memory that holds [point, channel, filter], its start, and the points' stride."""
        kernel, code, tiling, down, across = (
            self.kernel,
            self.code,
            self.tiling,
            self.down,
            self.across,
        )
        size = self.depth * tiling.width
        if not self.is_late:
            return code.once(self, self.transform_weights_now), panel * self.points * size, size
        memory = code.once(self, lambda: kernel.scratch(self.points * (size + _SKEW), FLOAT32))
        for channel, vector in code.grid((self.depth, vectors)):
            column, at = vector * self.lanes + code.lane(self.lanes), chunk * self.depth + channel
            taps = [
                [self.plain_weight(panel, at, (r, c), column) for r in range(down.taps)]
                for c in range(across.taps)
            ]
            halfway = zip(*(transform(down.filter, values) for values in taps), strict=True)
            for point, value in enumerate(
                v for row in halfway for v in transform(across.filter, row)
            ):
                memory.store(point * (size + _SKEW) + channel * tiling.width + column, value)
        return memory, 0, size + _SKEW

    def transform_weights_now(self) -> Memory:
        both = np.kron(self.down.filter, self.across.filter) * self.scales.reshape(-1, 1)
        points = both @ self.weights.transpose(1, 2, 3, 0).reshape(both.shape[1], -1)
        return self.kernel.table(self.tiling.pack(points.astype(FLOAT32).reshape(-1, self.filters)))

    def multiply(self, panel: Dim, columns: list[Dim], tiles: tuple[Dim, Dim], first: Dim) -> None:
        code, tiling = self.code, self.tiling
        zero = code.constant(0, "float32").spread(self.lanes)
        for address, _ in code.vector_loop(
            self.block * tiling.height * self.points * tiling.width * (self.chunks > 1), self.lanes
        ):
            self.sums.store(address, zero)
        for chunk in code.loop(self.chunks):
            weights, start, stride = self.transformed_weights(panel, chunk, len(columns))
            for point in code.loop(self.points):
                right = Panel(panel, weights, start + point * stride)
                for tile, rows in tiling.row_tiles(code, *tiles):
                    slots = [row - first for row in rows]
                    self.multiply_tile(right, columns, chunk, point, tile - tiles[0], slots)

    def multiply_tile(
        self, panel: Panel, columns: list[Dim], chunk: Dim, point: Dim, tile: Dim, slots: list[Dim]
    ) -> None:
        width, pixels = self.tiling.width, (chunk * self.points + point) * self.point_stride
        zero = self.code.constant(0, "float32").spread(self.lanes)

        def left(slot: Dim) -> Callable[[Index], Value]:
            return lambda step: self.pixels.load(pixels + slot * self.depth + step[0])

        def right(step: Index) -> list[Value]:
            self.prefetch(panel.number, chunk, point, tile, step[0])
            return [panel.memory.load(panel.start + step[0] * width + c) for c in columns]

        places = [[(slot * self.points + point) * width + c for c in columns] for slot in slots]
        so_far = [[self.sums.load(at) if self.chunks > 1 else zero for at in row] for row in places]
        sums = multiply(so_far, [self.depth], list(map(left, slots)), right)
        for at, value in zip(itertools.chain(*places), itertools.chain(*sums), strict=True):
            self.sums.store(at, value)

    def prefetch(self, panel: Dim, chunk: Dim, point: Dim, tile: Dim, step: Dim) -> None:
        """Fetch the weights that come next."""
        size = self.depth * self.tiling.width
        if self.is_late:
            start = self.plain_address(panel, (chunk + 1) * self.depth, (0, 0), 0)
            size, step = (
                size * math.prod(self.window),
                (point * self.block + tile) * self.depth + step,
            )
            prefetch_share(
                self.plain_weights, start, size, step, self.points * self.block * self.depth
            )
        else:
            memory, start, _ = self.transformed_weights(panel, chunk, 0)
            prefetch_share(
                memory,
                start + (point + 1) * size,
                size,
                tile * self.depth + step,
                self.block * self.depth,
            )

    def transform_sums(self, corner: Index, slot: Dim, panel: Dim, column: Dim, lane: Dim) -> None:
        kernel, code, node, down, across = self.kernel, self.code, self.node, self.down, self.across
        width, patch = self.tiling.width, (down.outputs, across.outputs)
        filter_ = panel * width + column
        stage = self.stage(math.prod(patch))
        halfway = [
            transform(
                down.output,
                [
                    self.sums.load((slot * self.points + row * across.size + c) * width + column)
                    for row in range(down.size)
                ],
            )
            for c in range(across.size)
        ]
        results = [v for row in zip(*halfway, strict=True) for v in transform(across.output, row)]
        for at, value in enumerate(results):
            stage.store(at * self.lanes + lane, value)
        # Every pixel of the patch takes part in one of its corners, so the corners show any fault.
        corners = [
            results[r * across.outputs + c]
            for r in {0, down.outputs - 1}
            for c in {0, across.outputs - 1}
        ]
        nothing = sum(corners[1:], corners[0]) * 0
        for _ in code.when((~nothing.equals(nothing)).any()):
            for row, col in code.grid(patch):
                total = Cell(code.constant(0, "float32").spread(nothing.lanes))
                for channel, r, c in code.grid((self.channels, *self.window)):
                    weight = self.plain_weight(panel, channel, (r, c), column)
                    total.set(
                        weight.fma(self.pixel(corner, (row + r, col + c), channel), total.get())
                    )
                stage.store(ravel((row, col), patch) * self.lanes + lane, total.get())
        bias = kernel.read(node.inputs[2], [filter_]) if node.inputs[2:] else -0.0
        rows, columns = (n - at for n, at in zip(node.output.shape[1:3], corner[1:], strict=True))
        for row in code.loop(dims.minimum(rows, down.outputs)):
            # A patch that overhangs the image repeats its last column.
            is_whole = node.output.shape[2] % across.outputs == 0
            offsets = [
                c if is_whole or not c else dims.minimum(c, columns - 1)
                for c in range(across.outputs)
            ]
            vectors = [
                (
                    (corner[0], corner[1] + row, corner[2] + c, filter_),
                    stage.load(ravel((row, c), patch) * self.lanes + lane) + bias,
                )
                for c in offsets
            ]
            kernel.finish(node, vectors)


def generate_winograd(kernel: Kernel, node: Node) -> Work:
    return _Winograd(kernel, node).generate()
