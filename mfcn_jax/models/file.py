"""The model file: safetensors arrays, with one JSON object in the metadata."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from flax import nnx
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from mfcn_jax.errors import InputError, check_format
from mfcn_jax.evaluation.verdict import Verdict
from mfcn_jax.models import encoders
from mfcn_jax.models.network import MFCN
from mfcn_jax.models.tensors import local_copy, open_tensors
from mfcn_jax.models.weights import named_arrays, set_arrays
from mfcn_jax.runtime.settings import standard_jax
from mfcn_jax.storage import paths
from mfcn_jax.storage.folder import claim_file
from mfcn_jax.storage.output import sha256

FORMAT = 1
MODEL_FILE = "model.safetensors"
SHIPPED = Path(__file__).with_name("shipped.safetensors")
_SEEN = "seen."  # The prefix of the arrays that record the training images.


def _shipped() -> dict[str, Path]:
    """The files inside the package, by their encoders."""
    return {"compact": SHIPPED}


def shipped_path(encoder: str) -> Path:
    """The shipped weights of this encoder, which `start = "shipped"` means."""
    if encoder not in _shipped():
        raise InputError(
            f"no weights ship for the encoder {encoder}, only for {', '.join(_shipped())}"
        )
    return _shipped()[encoder]


def model_path(model: paths.PathLike | None) -> Path | str:
    """The file for a model file, a run folder, or a shipped model. A URL stays a string.

    None and "shipped" mean the default model. The name of a shipped model, such as "compact", wins
    over a folder of that name, which is "./compact".
    """
    if model is None or model == "shipped":
        return SHIPPED
    if isinstance(model, str) and model in _shipped():
        return _shipped()[model]
    path = paths.checked(model)
    with _explained(path):
        if paths.is_dir(path):
            folder, path = path, paths.join(path, MODEL_FILE)
            if not paths.exists(path):
                raise InputError(f"{folder} has no {MODEL_FILE}; it is not a finished run")
        elif not paths.exists(path):
            raise InputError(f"the model {path} does not exist")
    return path if paths.is_url(path) else Path(path)


def stored_encoder(model: paths.PathLike | None) -> str:
    """The name of the encoder that a model was made with. Nothing is imported or built."""
    path = model_path(model)
    with _explained(path), open_tensors(str(path)) as file:
        return _header(file, path)["encoder"]


@dataclasses.dataclass(frozen=True)
class Model:
    """A trained network and all that is needed to use it as it was trained.

    Attributes:
        sides: the limits of the longer side at which images are analysed; none for full size.
        mirror: whether the coarsest scale is also analysed as its mirror image.
        threshold, edge_threshold: the network's outputs that the maps show as 0.5.
        verdicts: the rule for each method, where one was fitted.
        path, sha256: of the file that it was loaded from.
        seen: what it was trained on, as `datasets.seen` records it. None if that is unknown.
    """

    network: MFCN = dataclasses.field(repr=False)
    sides: tuple[int, ...] = ()
    mirror: bool = False
    threshold: float = 0.5
    edge_threshold: float = 0.5
    verdicts: dict[str, Verdict] = dataclasses.field(default_factory=dict)
    path: Path | str | None = None
    sha256: str | None = None
    seen: dict[str, np.ndarray] | None = dataclasses.field(default=None, repr=False, compare=False)

    def verdict(self, method: str) -> Verdict:
        """The rule that was fitted for this method, or else the plain one."""
        return self.verdicts.get(method, Verdict())

    def save(self, path: paths.PathLike, float16: bool = False) -> None:
        """Write the file. It replaces an earlier model of that name, but no other file.

        `float16` halves its size, by rounding the kernels.
        """
        with claim_file(path, "train", {}, _check_is_model) as write:
            write(self.to_bytes(float16))

    def to_bytes(self, float16: bool = False) -> bytes:
        """The content of the file."""
        network = self.network
        header = {
            "format": FORMAT,
            "encoder": network.encoder_name,
            "lora": network.lora,
            "edge": network.edge,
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
        arrays = {}
        for name, array in named_arrays(network).items():
            dtype = array.dtype
            if jnp.issubdtype(dtype, jnp.floating):
                dtype = np.dtype("f2" if float16 and name.endswith("kernel") else "f4")
            arrays[name] = np.asarray(array, dtype, order="C")
        for kind, hashes in (self.seen or {}).items():
            arrays[_SEEN + kind] = np.ascontiguousarray(hashes, np.uint64)
        return save(arrays, {"mfcn": json.dumps(header)})

    @classmethod
    def load(
        cls, model: paths.PathLike | None = None, encoder: encoders.EncoderSpec | None = None
    ) -> "Model":
        """Open what `model_path` finds.

        A file never chooses code to import. If it was made with an encoder of your own, give that
        as `encoder`: the class, or its "package.module:Class".
        """
        path = model_path(model)
        with (
            standard_jax(),
            _explained(path),
            local_copy(str(path)) as local,
            safe_open(local, "numpy") as file,
        ):
            header = _header(file, path)
            encoder = chosen_encoder(path, header["encoder"], encoder)
            network = MFCN(encoder, edge=header["edge"], seed=None, lora=header.get("lora", 0))
            _fill(network, file, path)
            preprocessing, thresholds = header["preprocessing"], header["thresholds"]
            network.mean, network.std = tuple(preprocessing["mean"]), tuple(preprocessing["std"])
            kinds = header.get("seen")
            return cls(
                network,
                sides=tuple(preprocessing["sides"]),
                mirror=preprocessing.get("mirror", False),
                threshold=thresholds["surface"],
                edge_threshold=thresholds["edge"],
                verdicts={name: Verdict(**rule) for name, rule in header["verdicts"].items()},
                path=path,
                sha256=sha256(local),
                seen=None if kinds is None else {k: file.get_tensor(_SEEN + k) for k in kinds},
            )


def chosen_encoder(
    path: paths.PathLike, stored: str, given: encoders.EncoderSpec | None
) -> encoders.EncoderSpec:
    """The encoder to build for the file at `path`, which records the name `stored`.

    It is a built-in one or the caller's, so that reading a file never imports anything.
    """
    if given is not None:
        if not encoders.same_encoder(stored, name := encoders.name_of(given)):
            raise InputError(f"{path} was made with the encoder {stored}, not {name}")
        return given
    if stored in encoders.BUILT_IN:
        return stored
    if ":" not in stored:
        raise InputError(f"{path} has the encoder {stored!r}, which this mfcn-jax does not know")
    raise InputError(
        f"{path} was made with the encoder {stored}, and a file is never trusted to import code. "
        "Name that class with --encoder package.module:Class, or with encoder= in Python"
    )


def _check_is_model(path: str) -> dict[str, object]:
    stored_encoder(paths.absolute(path))
    return {}


def _header(file: safe_open, path: paths.PathLike) -> dict:
    header = json.loads(file.metadata()["mfcn"])
    check_format(path, header["format"], FORMAT)
    if not isinstance(header["encoder"], str):
        raise TypeError("its encoder is not a name")
    return header


def _fill(network: MFCN, file: safe_open, path: paths.PathLike) -> None:
    """Give the network the file's arrays, which must be exactly those that it has."""
    own = network.encoder_name not in encoders.BUILT_IN
    fault = f"does not fit {network.encoder_name} as that is now" if own else "is damaged"
    arrays = named_arrays(network)
    stored = {name for name in file.keys() if not name.startswith(_SEEN)}  # noqa: SIM118
    if odd := stored ^ arrays.keys():
        has = "has the extra" if min(odd) in stored else "lacks the"
        raise InputError(f"{path} {fault}: it {has} array {min(odd)}")
    # A user's other variables may be infinite on purpose, as a mask is.
    learnt = named_arrays(network, (nnx.Param, nnx.BatchStat)) if own else arrays
    for name, empty in arrays.items():
        array = file.get_tensor(name).astype(empty.dtype, copy=False)
        if array.shape != empty.shape:
            raise InputError(
                f"{path} {fault}: the array {name} is {array.shape}, not {empty.shape}"
            )
        if name in learnt and not np.isfinite(array).all():
            raise InputError(f"{path} is damaged in the array {name}")
        arrays[name] = array
    set_arrays(network, arrays)


@contextlib.contextmanager
def _explained(path: paths.PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}") from error
    except (SafetensorError, AttributeError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is damaged or is not an MFCN model file ({error})") from error
