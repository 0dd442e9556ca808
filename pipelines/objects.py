"""Outline the objects in a folder of photos with SAM 2.1, for `mfcn train --objects`.

    python -m pipelines.objects PHOTOS --out OBJECTS

It needs PyTorch and transformers, and fetches the model (Apache-2.0) from Hugging Face.
Running it again finishes what is missing.
"""

import argparse
import os

import numpy as np
import torch
from scipy import ndimage
from transformers import Sam2Config, Sam2Model

from mfcn_jax.datasets.opening import open_photos
from mfcn_jax.decoding.images import read_image, resize
from mfcn_jax.errors import InputError
from mfcn_jax.models.network import IMAGENET_MEAN, IMAGENET_STD
from mfcn_jax.parallel import attempt_each
from mfcn_jax.storage.folder import claim
from mfcn_jax.storage.output import encode_png, sha256
from mfcn_jax.terminal import printable, track

MODEL = "facebook/sam2.1-hiera-tiny"
SIDE = 512  # Half of what the model was trained at: a quarter of the time, and enough for a lasso.
PROMPTS = [[[SIDE * x, SIDE * y]] for x in (0.25, 0.5, 0.75) for y in (0.25, 0.5, 0.75)]


def load_model() -> Sam2Model:
    config = Sam2Config.from_pretrained(MODEL)
    config.vision_config.backbone_feature_sizes = [[SIDE // stride] * 2 for stride in (4, 8, 16)]
    config.prompt_encoder_config.image_size = SIDE
    return Sam2Model.from_pretrained(MODEL, config=config, dtype=torch.bfloat16).eval()


@torch.inference_mode()
def propose(model: Sam2Model, photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Logits (masks, h, w) for a grid of points, and the model's guess of each mask's IoU."""
    pixels = (resize(photo, SIDE, SIDE) - np.array(IMAGENET_MEAN)) / IMAGENET_STD
    answer = model(
        pixel_values=torch.tensor(pixels).permute(2, 0, 1)[None].bfloat16(),
        input_points=torch.tensor([PROMPTS]).bfloat16(),
    )
    return answer.pred_masks.flatten(
        0, 2
    ).float().numpy(), answer.iou_scores.flatten().float().numpy()


def choose(logits: np.ndarray, ious: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """uint8 of this size: 0 for no object, then the surest masks that do not overlap."""
    area = (logits > 0).mean((1, 2))
    quality = ious * (logits > 1).sum((1, 2)) / np.maximum((logits > -1).sum((1, 2)), 1)
    usable = (quality > 0.45) & (area > 0.01) & (area < 0.65)
    labels = np.zeros(size, np.uint8)
    for index in np.argsort(-quality * area**0.15):  # A whole object goes before its parts.
        if not usable[index] or labels.max() == 4:
            continue
        pieces, _ = ndimage.label(resize(logits[index], *size) > 0)
        mask = pieces == 1 + np.bincount(pieces.ravel(), minlength=2)[1:].argmax()
        if mask.any() and (labels[mask] > 0).mean() < 0.05:
            labels[ndimage.binary_fill_holes(mask) & (labels == 0)] = labels.max() + 1
    return labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos")
    parser.add_argument("--out", required=True)
    arguments = parser.parse_args()
    photos, model = open_photos(arguments.photos), load_model()
    torch.set_num_threads(1)  # One photo for each core is faster than all cores on one.

    def outline(path: str) -> None:
        name, photo_sha256 = f"{os.path.relpath(path, photos.path)}.png", sha256(path)
        if not (folder.notes.get(name) == {"photo": photo_sha256} and folder.holds(name)):
            photo = read_image(path)
            folder.write(name, encode_png(choose(*propose(model, photo), photo.shape[:2])))
            folder.note(name, {"photo": photo_sha256})

    paths = [sample.image for sample in photos.samples]
    # Label maps mirror the photos' subfolders, and `--objects` must find them there.
    subfolders = {os.path.relpath(path, photos.path).split(os.sep)[0] for path in paths}
    with claim(
        arguments.out, "objects", {"model": MODEL}, inputs=paths, searchable=subfolders
    ) as folder:
        results = track(attempt_each(outline, paths), "Outlining", len(paths))
        failed = [str(result) for _, result in results if isinstance(result, InputError)]
    if failed:
        raise SystemExit("\n".join(map(printable, failed)))


if __name__ == "__main__":
    main()
