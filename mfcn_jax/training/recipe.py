"""Every setting of a training run."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any, Literal

from mfcn_jax.augmentation.settings import Forge, Perturb
from mfcn_jax.errors import InputError
from mfcn_jax.training import recipe_file

_LEAST = {"crop": 32, "seed": 0, "warmup_steps": 0}  # Other whole numbers start at 1.
_RANGES = {
    "learning_rate": (1e-12, 1e30),
    "weight_decay": (0, 1e3),
    "dice": (0, 1e3),
    "verdict_loss": (0, 1e3),
    "weights": (1e-6, 1e12),
    "validation_share": (0, 0.9),
    "perturb.scale": (0.25, 4),
    "perturb.blur_sigma": (0, 8),
    "perturb.noise_snr": (0, 100),
    "perturb.jpeg_quality": (1, 100),
}  # Other fractions are chances.


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The defaults are the paper's, where it gives one. `docs/training.md` explains each key."""

    encoder: Literal["vgg16", "compact", "tiny"] = "vgg16"
    edge: bool = True
    start: str = "imagenet"
    imagenet_file: str = ""
    sides: tuple[int, ...] = ()
    mirror: bool = False

    steps: int = 100_000
    batch_size: int = 8
    crop: int = 256
    seed: int = 0
    weights: tuple[float, ...] = ()
    use_authentic: bool = False

    optimizer: Literal["sgd", "adamw"] = "sgd"
    learning_rate: float = 1e-4
    schedule: Literal["constant", "cosine"] = "constant"
    warmup_steps: int = 0
    momentum: float = 0.9
    weight_decay: float = 5e-4

    class_weights: Literal["median-frequency", "none"] = "median-frequency"
    dice: float = 0.0
    verdict_loss: float = 0.0
    edge_width: int = 3

    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    accumulate: int = 1
    rematerialize: bool = False

    validation_share: float = 0.1
    validate_every: int = 2000
    checkpoint_every: int = 1000
    keep_checkpoints: int = 3
    log_every: int = 10
    float16_file: bool = False

    perturb: Perturb = dataclasses.field(default_factory=Perturb)
    forge: Forge = dataclasses.field(default_factory=Forge)

    def __post_init__(self) -> None:
        for key, value in recipe_file.flatten(self).items():
            checked = recipe_file.checked(Recipe, key, value)
            if "." not in key:
                object.__setattr__(self, key, checked)
            _check_range(key, checked)
        if self.batch_size % self.accumulate:
            raise InputError(
                f"accumulate {self.accumulate} does not divide batch_size {self.batch_size}"
            )
        if self.encoder == "tiny" and self.start == "imagenet":
            raise InputError('the tiny encoder has no ImageNet weights; set start = "random"')

    @classmethod
    def load(cls, source: str | os.PathLike[str], overrides: Iterable[str] = ()) -> "Recipe":
        """`mfcn`, `sfcn`, `compact`, `tiny` or a TOML file, changed by each `KEY=VALUE`."""
        base, own = recipe_file.read(cls, os.fspath(source))
        own |= dict(recipe_file.parse_override(cls, text) for text in overrides)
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
        causes: list[tuple[str, str, Any]] = [
            ("momentum", "optimizer", self.optimizer != "sgd"),
            ("edge_width", "edge", not self.edge),
            ("imagenet_file", "start", self.start != "imagenet"),
            ("perturb.blur_sigma", "perturb.blur", not self.perturb.blur),
            ("perturb.noise_snr", "perturb.noise", not self.perturb.noise),
            ("perturb.jpeg_quality", "perturb.jpeg", not self.perturb.jpeg),
        ]
        values = recipe_file.flatten(self)
        return {key: f"{cause} = {values[cause]!r}" for key, cause, idle in causes if idle}


def _check_range(key: str, value: Any) -> None:
    for number in value if isinstance(value, tuple) else [value]:
        if type(number) in (int, float):
            usual = (_LEAST.get(key, 1), 2**31 - 1) if type(number) is int else (0, 1)
            low, high = _RANGES.get(key, usual)
            if not low <= number <= high:
                raise InputError(f"{key} must be from {low} to {high}, not {number}")
    if key.startswith("perturb.") and isinstance(value, tuple) and value[0] > value[1]:
        raise InputError(f"{key} is a range, lowest first, not {list(value)}")
