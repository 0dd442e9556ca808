"""Names for the images inside a prepared TFDS dataset, and their bytes."""

SUFFIX = ".tfds"


def is_record(path: str) -> bool:
    return False


def description_of(path: str) -> str:
    raise NotImplementedError


def read(path: str) -> bytes:
    raise NotImplementedError
