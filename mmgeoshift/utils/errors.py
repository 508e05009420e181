"""Exceptions for invalid input."""


class GeoShiftError(ValueError):
    """Invalid user input. Commands print the message without a traceback."""


class DivergedError(GeoShiftError):
    """A loss or a parameter became infinite or NaN during training.

    Args:
        term: Name of that loss or parameter.
    """

    def __init__(self, term: str) -> None:
        super().__init__(term)
        self.term = term

    def __str__(self) -> str:
        return (
            f'{self.term} is not finite, so training stops. Earlier checkpoints are intact. '
            'Lower the learning rate, or set optim_wrapper.clip_grad.'
        )
