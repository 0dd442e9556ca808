"""The model file: safetensors arrays, with one JSON object in the metadata."""

import dataclasses
import json
import os
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from mfcn_jax.errors import InputError, check_format
from mfcn_jax.evaluation.verdict import Verdict
from mfcn_jax.models.network import MFCN
from mfcn_jax.models.weights import named_variables
from mfcn_jax.storage.output import sha256, write_bytes

FORMAT = 1
MODEL_FILE = "model.safetensors"
SHIPPED = Path(__file__).with_name("shipped.safetensors")


def model_path(model: str | os.PathLike[str] | None) -> Path:
    """The file for a model file, a run folder, or the shipped model: None or "shipped"."""
    path = SHIPPED if model is None or model == "shipped" else Path(model)
    if path.is_dir() and not (path := path / MODEL_FILE).exists():
        raise InputError(f"{path.parent} has no {MODEL_FILE}; it is not a finished run")
    if not path.exists():
        raise InputError(f"the model {path} does not exist")
    return path


@dataclasses.dataclass(frozen=True)
class Model:
    """A trained network and all that is needed to use it as it was trained.

    Attributes:
        sides: the limits of the longer side at which images are analysed; none for full size.
        mirror: whether the coarsest scale is also analysed as its mirror image.
        threshold, edge_threshold: the network's outputs that the maps show as 0.5.
        verdicts: the rule for each method, where one was fitted.
        path, sha256: of the file that it was loaded from.
        seen: what it was trained on, as `datasets.identity` records it. None if that is unknown.
    """

    network: MFCN = dataclasses.field(repr=False)
    sides: tuple[int, ...] = ()
    mirror: bool = False
    threshold: float = 0.5
    edge_threshold: float = 0.5
    verdicts: dict[str, Verdict] = dataclasses.field(default_factory=dict)
    path: Path | None = None
    sha256: str | None = None
    seen: dict[str, np.ndarray] | None = dataclasses.field(default=None, repr=False, compare=False)

    def verdict(self, method: str) -> Verdict:
        """The rule that was fitted for this method, or else the plain one."""
        return self.verdicts.get(method, Verdict())

    def save(self, path: Path, float16: bool = False) -> None:
        """Write the file. `float16` halves it by rounding the convolution kernels."""
        network = self.network
        header = {
            "format": FORMAT,
            "encoder": network.encoder_name,
            "edge": len(network.branches) == 2,
            "preprocessing": {
                "mean": network.mean,
                "std": network.std,
                "sides": self.sides,
                "mirror": self.mirror,
            },
            "thresholds": {"surface": self.threshold, "edge": self.edge_threshold},
            "verdicts": {name: dataclasses.asdict(rule) for name, rule in self.verdicts.items()},
            "seen": None if self.seen is None else sorted(self.seen),
        }
        arrays = {
            name: np.ascontiguousarray(
                v[...], "f2" if float16 and name.endswith("kernel") else "f4"
            )
            for name, v in named_variables(network).items()
        }
        for kind, hashes in (self.seen or {}).items():
            arrays[f"seen.{kind}"] = np.ascontiguousarray(hashes, np.uint64)
        write_bytes(path, save(arrays, {"mfcn": json.dumps(header)}))

    @classmethod
    def load(cls, model: str | os.PathLike[str] | None = None) -> "Model":
        path = model_path(model)
        try:
            with safe_open(path, "numpy") as file:
                header = json.loads(file.metadata()["mfcn"])
                check_format(path, header["format"], FORMAT)
                network = MFCN(header["encoder"], edge=header["edge"], seed=None)
                for name, variable in named_variables(network).items():
                    array = file.get_tensor(name).astype(np.float32, copy=False)
                    if array.shape != variable.shape or not np.isfinite(array).all():
                        raise InputError(f"{path} is damaged in the array {name}")
                    variable.set_value(array)
                kinds = header.get("seen")
                seen = None if kinds is None else {k: file.get_tensor(f"seen.{k}") for k in kinds}
            preprocessing, thresholds = header["preprocessing"], header["thresholds"]
            network.mean, network.std = tuple(preprocessing["mean"]), tuple(preprocessing["std"])
            verdicts = {name: Verdict(**rule) for name, rule in header["verdicts"].items()}
            sides, mirror = tuple(preprocessing["sides"]), preprocessing.get("mirror", False)
            surface, edge = thresholds["surface"], thresholds["edge"]
            return cls(network, sides, mirror, surface, edge, verdicts, path, sha256(path), seen)
        except (SafetensorError, KeyError, TypeError, json.JSONDecodeError) as error:
            raise InputError(f"{path} is damaged or is not an MFCN model file ({error})") from error
