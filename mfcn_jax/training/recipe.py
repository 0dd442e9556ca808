"""Every setting of a training run."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Annotated, Literal

from mfcn_jax.augmentation.settings import Forge, Perturb
from mfcn_jax.errors import InputError
from mfcn_jax.limits import Chance, Count, Whole, between
from mfcn_jax.storage import paths
from mfcn_jax.training import recipe_file

PRETRAINED = ("pretrained", "imagenet")  # Either `start` means the encoder's published weights.
OPTIMIZER_KEYS = (
    "optimizer",
    "learning_rate",
    "schedule",
    "warmup_steps",
    "momentum",
    "weight_decay",
)
LOSS_KEYS = ("class_weights", "dice")

Weight = Annotated[float, between(0, 1000)]


class RecordedName(str):
    """An encoder's name as a file gives it. It is only ever compared, and never imported."""


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The defaults are the paper's, where it gives one. `docs/training.md` explains each key."""

    encoder: str = "vgg16"
    edge: bool = True
    lora: Annotated[int, between(0, 1024)] = 0
    start: str = "imagenet"
    imagenet_file: str = ""
    freeze: tuple[str, ...] = ()
    sides: tuple[Count, ...] = ()
    mirror: bool = False

    steps: Count = 100_000
    batch_size: Count = 8
    crop: Annotated[int, between(32, 16384)] = 256
    seed: Whole = 0
    weights: tuple[Annotated[float, between(1e-6, 1e12)], ...] = ()
    use_authentic: bool = False

    optimizer: Literal["sgd", "adamw"] = "sgd"
    learning_rate: Annotated[float, between(1e-12, 1e30)] = 1e-4
    encoder_rate: Annotated[float, between(1e-6, 1000)] = 1.0
    schedule: Literal["constant", "cosine"] = "constant"
    warmup_steps: Whole = 0
    momentum: Chance = 0.9
    weight_decay: Weight = 5e-4
    clip_norm: Annotated[float, between(0, 1e12)] = 0.0
    average: Annotated[float, between(0, 0.999999)] = 0.0

    class_weights: Literal["median-frequency", "none"] = "median-frequency"
    dice: Weight = 0.0
    verdict_loss: Weight = 0.0
    edge_width: Count = 3

    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    accumulate: Count = 1
    rematerialize: bool = False
    shard: bool = False

    validation_share: Annotated[float, between(0, 0.9)] = 0.1
    validate_every: Count = 2000
    checkpoint_every: Count = 1000
    keep_checkpoints: Count = 3
    log_every: Count = 10
    float16_file: bool = False

    perturb: Perturb = dataclasses.field(default_factory=Perturb)
    forge: Forge = dataclasses.field(default_factory=Forge)

    def __post_init__(self) -> None:
        for key, value in recipe_file.flatten(self).items():
            checked = recipe_file.checked(Recipe, key, value)
            if "." not in key and not isinstance(value, str):
                object.__setattr__(self, key, checked)
            if (
                key.startswith("perturb.")
                and isinstance(checked, tuple)
                and checked[0] > checked[1]
            ):
                raise InputError(f"{key} is a range, lowest first, not {list(checked)}")
        from mfcn_jax.models import encoders  # It imports JAX, which `sides_of` does without.

        built_in = encoders.BUILT_IN.get(encoders.name_of(self.encoder))
        if self.batch_size % self.accumulate:
            raise InputError(
                f"accumulate {self.accumulate} does not divide batch_size {self.batch_size}"
            )
        if built_in and not built_in.repository and self.start in PRETRAINED:
            raise InputError(
                f'the {self.encoder} encoder has no pretrained weights; set start = "random"'
            )

    @classmethod
    def load(cls, source: str | os.PathLike[str], overrides: Iterable[str] = ()) -> "Recipe":
        """A built-in recipe, such as `compact`, or a TOML file, changed by each `KEY=VALUE`."""
        base, own = recipe_file.read(cls, paths.checked(source))
        if "encoder" in own:
            own["encoder"] = RecordedName(own["encoder"])
        own |= recipe_file.parse_overrides(cls, overrides)
        recipe = recipe_file.build(cls, base | own)
        before = recipe_file.flatten(cls()) | base
        for key, value in own.items():
            if value != before[key] and (cause := recipe.idle_keys().get(key)):
                raise InputError(f"{key} has no effect with {cause}")
        return recipe

    def check_devices(self, devices: int) -> None:
        """Refuse a batch that cannot be split evenly."""
        if self.batch_size % (devices * self.accumulate):
            raise InputError(
                f"batch_size {self.batch_size} is not a multiple of {devices} devices "
                f"times accumulate {self.accumulate}"
            )

    def to_toml(self) -> str:
        """Every key that has an effect, so that the file does not depend on any default."""
        idle = self.idle_keys()
        return recipe_file.dump(
            {k: v for k, v in recipe_file.flatten(self).items() if k not in idle}
        )

    def idle_keys(self) -> dict[str, str]:
        """The keys that other settings leave without effect, and why."""
        causes: list[tuple[str, str, bool]] = [
            ("momentum", "optimizer", self.optimizer != "sgd"),
            ("encoder_rate", "freeze", "encoder" in self.freeze),
            ("edge_width", "edge", not self.edge),
            ("imagenet_file", "start", self.start not in PRETRAINED),
            ("imagenet_file", "encoder", ":" in self.encoder),
            ("perturb.blur_sigma", "perturb.blur", not self.perturb.blur),
            ("perturb.noise_snr", "perturb.noise", not self.perturb.noise),
            ("perturb.jpeg_quality", "perturb.jpeg", not self.perturb.jpeg),
        ]
        values = recipe_file.flatten(self)
        return {key: f"{cause} = {values[cause]!r}" for key, cause, idle in causes if idle}


def sides_of(source: str) -> tuple[int, ...]:
    """The `sides` of a built-in recipe or of a TOML file."""
    base, own = recipe_file.read(Recipe, paths.checked(source))
    return (base | own).get("sides", Recipe.sides)
