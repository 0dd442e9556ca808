"""DWT-DRLBP: a chroma texture descriptor and an SVM that say whether an image is spliced."""

from mfcn_jax.drlbp.classifier import SpliceClassifier
from mfcn_jax.drlbp.descriptor import DWTDRLBP
from mfcn_jax.drlbp.model import load_model, save_model

__all__ = ["DWTDRLBP", "SpliceClassifier", "load_model", "save_model"]
