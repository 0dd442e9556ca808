from mfcn_jax.models.pretrained import load_pretrained as load_imagenet  # noqa: F401
