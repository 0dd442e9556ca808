"""Running a network over a stream of images, on every device of this host."""

import collections
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from mfcn_jax.decoding.images import pyramid, resize
from mfcn_jax.inference.tiling import Tile, cut
from mfcn_jax.models.network import MFCN
from mfcn_jax.runtime.devices import device_mesh, jit, split_over

_ACCELERATOR_TILES = 8  # For each device. On CPU one tile at a time is fastest: it stays in cache.


@functools.cache
def _compiled_forward() -> Any:
    def forward(
        structure: Any, dtype: str, arrays: list[jax.Array], images: jax.Array
    ) -> jax.Array:
        graph, tree = structure
        return nnx.merge(graph, jax.tree.unflatten(tree, arrays))(images, dtype)

    return jit(forward, static_argnums=(0, 1))


def default_dtype() -> str:
    """What the encoder computes in: bfloat16 on accelerators, float32 on CPU."""
    return "float32" if jax.default_backend() == "cpu" else "bfloat16"


class Engine:
    """A network with its batch norm folded and its weights on the devices."""

    def __init__(self, network: MFCN, dtype: str | None = None, devices: int | None = None) -> None:
        on_cpu = jax.default_backend() == "cpu"
        self.mesh = device_mesh(jax.local_devices()[:devices])
        self.branches = len(network.branches)
        self.batch_size = self.mesh.size * (1 if on_cpu else _ACCELERATOR_TILES)
        self._dtype = jnp.dtype(dtype or default_dtype()).name
        folded = nnx.clone(network)
        folded.fold(for_cpu=on_cpu and self._dtype == "float32")
        graph, state = nnx.split(folded)
        arrays, tree = jax.tree.flatten(state)
        self._structure = graph, tree
        self._arrays = jax.block_until_ready(
            jax.device_put(arrays, jax.NamedSharding(self.mesh, jax.P()))
        )

    def forward(self, images: np.ndarray) -> jax.Array:
        """uint8 (N, H, W, 3) to logits (N, branches, H, W). The devices must divide N."""
        with jax.set_mesh(self.mesh):
            batch = split_over(self.mesh, images)
            return _compiled_forward()(self._structure, self._dtype, self._arrays, batch)

    def run(
        self, images: Iterable[np.ndarray], sides: tuple[int, ...], mirror: bool = False
    ) -> Iterator[tuple[tuple[int, ...], list[np.ndarray]]]:
        """For each image, in order: its size, and logits (branches, h, w) at each of its scales.

        With `mirror`, those of the coarsest scale are the mean with its mirror image's.
        """
        results, tiles = [], []
        for image in images:
            *coarser, finest = pyramid(image.shape[:2], sides)
            reduced = resize(image, *finest)
            scales = [*(resize(reduced, *size) for size in coarser), reduced]
            logits = [np.zeros((self.branches, *s.shape[:2]), np.float32) for s in scales]
            results.append((image.shape[:2], logits))
            views = [(scale, own, 1.0) for scale, own in zip(scales, logits, strict=True)]
            if mirror:
                views[:1] = [(scales[0][:, ::s], logits[0][..., ::s], 0.5) for s in (1, -1)]
            tiles += [tile for view in views for tile in cut(*view)]
            if len(tiles) > 4 * (self.batch_size - 1):  # Enough to fill most batches.
                self._run_tiles(tiles)
                yield from results
                results, tiles = [], []
        self._run_tiles(tiles)
        yield from results

    def _run_tiles(self, tiles: list[Tile]) -> None:
        by_shape = collections.defaultdict(list)
        for tile in tiles:
            by_shape[tile.shape].append(tile)
        running: collections.deque[tuple[list[Tile], jax.Array]] = collections.deque()

        def finish(keep: int) -> None:
            while len(running) > keep:
                batch, logits = running.popleft()
                for tile, answer in zip(batch, np.asarray(logits), strict=False):
                    tile.add(answer)

        for shape, alike in by_shape.items():
            for start in range(0, len(alike), self.batch_size):
                batch = alike[start : start + self.batch_size]
                pixels = np.zeros((self.batch_size, *shape, 3), np.uint8)
                pixels[: len(batch)] = [tile.pixels() for tile in batch]
                running.append((batch, self.forward(pixels)))
                finish(keep=1)  # The host blends one batch while the devices run the next.
        finish(keep=0)
