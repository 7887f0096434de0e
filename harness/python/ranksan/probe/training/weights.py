"""Hands the weights to the native probe, once that has seen NaN or Inf."""

from .. import native
from . import parameters
from .tensors import addresses

# As non_finite::Moment.
BACKWARD_BEGAN, UPDATE_ENDED, END = range(3)


def offer(moment: int) -> None:
    if native.wants_weights(moment) and (named := parameters.all_named()):
        native.look_at_weights(moment, native.texts(name for name, _ in named), *addresses(it for _, it in named))
