"""Compile training and inference for 1 and 8 H100s, without a GPU: `make check-gpu-programs`.

XLA is given the card's figures from `h100.txtpb` in place of a card. The compiled program shows
what the GPUs send to each other and how much memory each needs, but not how fast it runs.
"""

import argparse
import collections
import contextlib
import math
import re
import sys
import time
from pathlib import Path
from typing import NamedTuple

from mfcn_jax.bench.collectives import SUMS, Collective, collectives, moved_data
from mfcn_jax.bench.worker import Worker, WorkerError

H100 = Path(__file__).with_name("h100.txtpb").read_text()
# By default, JAX takes three quarters of a card.
ROOM = 0.75 * int(re.search(r"device_memory_size: (\d+)", H100)[1])
IMAGES = 16  # For each GPU.
_TASKS = {
    "train": [],
    "forge-accumulate": ["accumulate=2"],
    "sharded": ["shard=true"],
    "inference": [],
}


class Program(NamedTuple):
    encoder: str
    task: str
    gpus: int

    def __str__(self) -> str:
        return f"{self.encoder}/{self.task}/{self.gpus}"


class Facts(NamedTuple):
    """What a compiled program shows. Bytes are those on one GPU.

    Attributes:
        state: the bytes of its arguments, which are mostly weights and the optimiser's state.
        memory: the bytes of its arguments, results and scratch space.
        parameters: the shape of each of the network's parameters.
    """

    collectives: list[Collective]
    state: int
    memory: int
    parameters: list[tuple[int, ...]]


def programs() -> list[Program]:
    from mfcn_jax.models.encoders import BUILT_IN

    cases = [
        ("train", 1),
        ("train", 8),
        ("forge-accumulate", 8),
        ("inference", 1),
        ("inference", 8),
    ]
    every = [Program(encoder, *case) for encoder in BUILT_IN for case in cases]
    return every + [Program(encoder, "sharded", 8) for encoder in ("compact", "dinov2-large")]


def faults(program: Program, facts: Facts) -> list[str]:
    """Why this program would be slow or would not run."""
    sharded, weights = program.task == "sharded", 4 * sum(map(math.prod, facts.parameters))
    moving = moved_data(facts.collectives, facts.parameters if sharded else ())
    if program.task == "inference":
        moving = facts.collectives  # Not even a sum is needed.
    found = [f"{c.kind} of data {list(c.shapes[:4])} in {c.source or '?'}" for c in moving]
    sums = sum(c.bytes for c in facts.collectives if c.kind in SUMS)
    if sums > 2 * weights + 2**20:
        found.append(f"it sums {_size(sums)}, far more than its gradients: features are summed")
    if program.gpus > 1 and program.task != "inference" and not sums:
        found.append("it sums no gradients")
    if sharded and facts.state > weights:  # Whole, AdamW's state is three times the weights.
        found.append(f"its state is not divided: each GPU holds {_size(facts.state)}")
    if facts.memory > ROOM:
        found.append(f"it needs {_size(facts.memory)}, and a GPU has {_size(ROOM)} for it")
    return found


def compile_program(program: Program, keep: Path | None) -> Facts:
    """Compile the product's own step or forward pass, from shapes alone."""
    import jax
    import numpy as np
    from flax import nnx
    from jax.experimental import topologies

    from mfcn_jax import MFCN, Recipe
    from mfcn_jax.augmentation.batch import Batch
    from mfcn_jax.augmentation.perturbations import window_size
    from mfcn_jax.bench.run import usual_recipe
    from mfcn_jax.inference.engine import lower_forward
    from mfcn_jax.training.step import Trainer

    topology = f"1x1x{program.gpus}"
    gpus = topologies.get_topology_desc(platform="cuda", target_config=H100, topology=topology)
    count = IMAGES * program.gpus
    settings = [f"encoder={program.encoder}", f"batch_size={count}", *_TASKS[program.task]]
    if program.encoder == "dinov2-large":
        settings.append("lora=0")  # Trained whole. The smaller two keep the recipe's LoRA.
    recipe = Recipe.load(usual_recipe(program.encoder), settings)
    network = MFCN(recipe.encoder, edge=recipe.edge, lora=recipe.lora, seed=None)
    if program.task == "inference":
        side = 512 // network.multiple * network.multiple  # The largest tile.
        lowered = lower_forward(network, "bfloat16", gpus.devices, (count, side, side, 3))
    else:
        side = window_size(recipe.crop, recipe.perturb)
        image, label, donor = (
            jax.ShapeDtypeStruct((count, side, side, *rest), np.uint8) for rest in ([3], [], [4])
        )
        donor = donor if program.task == "forge-accumulate" else None
        batch = Batch(image, label, donor, jax.ShapeDtypeStruct((count,), bool))
        lowered = Trainer(recipe, network, gpus.devices).lower(batch)
    compiled = lowered.compile()
    if keep:
        (keep / f"{str(program).replace('/', '-')}.txt").write_text(compiled.as_text())
    memory = compiled.memory_analysis()
    state, results = memory.argument_size_in_bytes, memory.output_size_in_bytes
    return Facts(
        collectives(compiled.as_text()),
        state,
        state + results - memory.alias_size_in_bytes + memory.temp_size_in_bytes,
        [p.shape for p in jax.tree.leaves(nnx.state(network, nnx.Param))],
    )


def _size(count: float) -> str:
    return f"{count / 2**30:.2f} GiB" if count >= 2**28 else f"{count / 2**20:.1f} MiB"


def describe(facts: Facts) -> str:
    kinds = collections.defaultdict(list)
    for collective in facts.collectives:
        kinds[collective.kind].append(collective.bytes)
    sent = ", ".join(f"{len(x)} {kind} ({_size(sum(x))})" for kind, x in sorted(kinds.items()))
    return (
        f"{_size(facts.memory)} a GPU, {_size(facts.state)} of it state; {sent or 'no collective'}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of programs' names, such as compact/train/8")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="write the compiled programs")
    options, every = parser.parse_args(), programs()
    only = options.only
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    for part in only:
        if not any(part in str(program) for program in every):
            parser.error(f"no program's name holds {part!r}: {', '.join(map(str, every))}")
    chosen = [p for p in every if not only or any(part in str(p) for part in only)]
    failed, most = [], 0
    for program in chosen:
        began = time.monotonic()
        try:
            with contextlib.closing(Worker({"JAX_PLATFORMS": "cpu"})) as worker:
                facts = worker.call(compile_program, program, options.keep)
            text, found = describe(facts), faults(program, facts)
            most = max(most, facts.memory)
        except (MemoryError, WorkerError) as error:
            text, found = "did not compile", [str(error)]
        print(f"{program!s:32} {time.monotonic() - began:3.0f} s  {text}", flush=True)
        for fault in found:
            print(f"    FAULT: {fault}", flush=True)
        failed += [str(program)] if found else []
    if failed:
        print(f"FAILED: {len(failed)} of {len(chosen)} programs for H100s: {', '.join(failed)}")
    else:
        print(
            f"Passed: {len(chosen)} of {len(every)} programs for H100s were checked; none moves "
            f"data between GPUs, and the largest needs {_size(most)} of {_size(ROOM)}"
        )
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
