"""The shapes in which one image is forged and perturbed. Values are 0..255, and alpha is 0..1."""

from jaxtyping import Array, Float, UInt8

Rgb = Float[Array, "3 h w"]
Rgba = Float[Array, "4 h w"]  # The fourth plane is an object's alpha in 0..255, or zero.
Plane = Float[Array, "h w"]
Label = UInt8[Array, "h w"]
Point = Float[Array, "2"]  # Row and column.
Scalar = Float[Array, ""]
