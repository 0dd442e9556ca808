"""A network's arrays by name, such as `encoder.fc6.kernel`."""

from typing import Any

from flax import nnx


def named_variables(module: nnx.Module) -> dict[str, Any]:
    """The module's own variables: setting one changes the module."""
    flat = nnx.to_flat_state(nnx.state(module))
    return {".".join(map(str, path)): variable for path, variable in flat}
