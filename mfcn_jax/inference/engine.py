"""Running a network over the tiles of a stream of images, on every device of this process."""

import collections
import functools
from collections.abc import Iterable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float32, UInt8

from mfcn_jax.inference.tiling import Tile, TiledImage, Tiling
from mfcn_jax.models.network import MFCN
from mfcn_jax.models.tuning import for_inference
from mfcn_jax.models.weights import Skeleton, named_arrays
from mfcn_jax.runtime.devices import device_mesh, jit, split_over
from mfcn_jax.runtime.settings import standard_jax

_ACCELERATOR_TILES = 8  # For each device. On CPU one tile at a time is fastest: it stays in cache.
_FULL_ENOUGH = 0.75  # The share of a batch that must be real tiles.
_WAITING_BATCHES = 8  # How many batches' worth of tiles may wait for others of their shape.

Queued = tuple[TiledImage, Tile]


def _forward(
    skeleton: Skeleton,
    dtype: str,
    arrays: dict[str, jax.Array],
    images: UInt8[jax.Array, "n h w 3"],
) -> Float32[jax.Array, "n branches h w"]:
    return skeleton.build(arrays)(images, dtype)


@functools.cache
def _program(platform: str) -> jax.stages.Wrapped:
    return jit(_forward, platform, static_argnums=(0, 1))


def default_dtype(platform: str | None = None) -> str:
    """What the encoder computes in: bfloat16 on accelerators, float32 on CPU."""
    return "float32" if (platform or jax.default_backend()) == "cpu" else "bfloat16"


def _tuned(network: MFCN, dtype: str | None, platform: str) -> tuple[Skeleton, str, dict]:
    name = jnp.dtype(dtype or default_dtype(platform)).name
    tuned = for_inference(network, name, platform == "cpu")
    return Skeleton(tuned), name, named_arrays(tuned)


def lower_forward(
    network: MFCN, dtype: str | None, devices: Sequence[jax.Device], shape: tuple[int, ...]
) -> jax.stages.Lowered:
    """`Engine.forward` for a batch of this (N, H, W, 3), on devices that need not exist."""
    mesh, platform = device_mesh(devices), devices[0].platform
    whole, split = jax.NamedSharding(mesh, jax.P()), jax.NamedSharding(mesh, jax.P("batch"))
    with standard_jax():
        skeleton, dtype, arrays = _tuned(network, dtype, platform)
        arrays = {
            n: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=whole) for n, a in arrays.items()
        }
        images = jax.ShapeDtypeStruct(shape, np.uint8, sharding=split)
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
            return _program(platform).lower(skeleton, dtype, arrays, images)


class Engine:
    """A network that is tuned for inference, with its weights on the devices.

    Args:
        devices: which, or how many of this process's. By default all.

    Attributes:
        batch_sizes: a full batch, one tile for each device, and one tile: each size that differs is
            a program to compile, and the small ones spare a single photo from padding.
    """

    def __init__(
        self,
        network: MFCN,
        dtype: str | None = None,
        devices: int | Sequence[jax.Device] | None = None,
    ) -> None:
        with standard_jax():
            own = devices if isinstance(devices, Sequence) else jax.local_devices()[:devices]
            self.mesh, self._alone = device_mesh(own), device_mesh(own[:1])
            self._platform = own[0].platform
            self._skeleton, self.dtype, arrays = _tuned(network, dtype, self._platform)
            self._arrays = {}
            for mesh in dict.fromkeys([self.mesh, self._alone]):
                with jax.set_mesh(mesh):
                    arrays = jax.device_put(arrays, jax.NamedSharding(mesh, jax.P()))
                self._arrays[mesh] = jax.block_until_ready(arrays)
        self.branches = len(network.branches)
        self.tiling = Tiling.for_multiple(network.multiple)
        full = len(own) * (1 if self._platform == "cpu" else _ACCELERATOR_TILES)
        self.batch_sizes = sorted({full, len(own), 1}, reverse=True)

    def forward(
        self, images: UInt8[np.ndarray | jax.Array, "n h w 3"]
    ) -> Float32[jax.Array, "n branches h w"]:
        """Logits for one image, or for a number of them that the devices divide."""
        mesh = self._alone if len(images) == 1 else self.mesh
        with standard_jax(), jax.set_mesh(mesh):
            batch = split_over(mesh, images)
            return _program(self._platform)(self._skeleton, self.dtype, self._arrays[mesh], batch)

    def run(self, images: Iterable[TiledImage]) -> Iterator[TiledImage]:
        """Each image in turn, once all of its tiles have their answers."""
        batcher, full = _Batcher(self), self.batch_sizes[0]
        waiting: collections.deque[TiledImage] = collections.deque()
        for image in images:
            waiting.append(image)
            batcher.add(image)
            # Counting the tiles behind the oldest image bounds memory, whatever shapes come.
            while waiting and (
                not waiting[0].unanswered
                or sum(len(other.tiles) for other in waiting) > _WAITING_BATCHES * (full - 1)
            ):
                yield batcher.complete(waiting.popleft())
        while waiting:
            yield batcher.complete(waiting.popleft())


class _Batcher:
    """Queues of tiles by shape, and the batches that are on the devices."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._queues: dict[tuple[int, ...], list[Queued]] = collections.defaultdict(list)
        self._running: collections.deque[tuple[list[Queued], jax.Array]] = collections.deque()

    def add(self, image: TiledImage) -> None:
        """Queue the image's tiles, and start each batch that is full."""
        full = self._engine.batch_sizes[0]
        for tile in image.tiles:
            queue = self._queues[tile.pixels.shape]
            queue.append((image, tile))
            if len(queue) == full:
                self._start(queue, full)

    def complete(self, image: TiledImage) -> TiledImage:
        """Run what is left of the oldest image, in batches that are not mostly padding."""
        for queue in self._queues.values():
            while queue and queue[0][0] is image:
                sizes = self._engine.batch_sizes
                self._start(queue, next(n for n in sizes if len(queue) >= _FULL_ENOUGH * n))
        while image.unanswered:
            self._collect()
        return image

    def _start(self, queue: list[Queued], size: int) -> None:
        batch, queue[:] = queue[:size], queue[size:]
        tiles = [tile.pixels for _, tile in batch]
        logits = self._engine.forward(np.stack(tiles + tiles[:1] * (size - len(tiles))))
        with standard_jax():
            logits.copy_to_host_async()
        self._running.append((batch, logits))
        if len(self._running) > 2:  # The devices always have the next batch while one is read.
            self._collect()

    def _collect(self) -> None:
        batch, logits = self._running.popleft()
        with standard_jax():
            answers = np.asarray(logits)
        for (image, tile), answer in zip(batch, answers, strict=False):
            image.receive(tile, answer)
