"""Sums that numbers enter and leave."""

_UNITS = 10**12


class Sum:
    """Kept as an integer. A float would depend on the order of events, and so change with a restart."""

    def __init__(self) -> None:
        self.count = self._units = 0

    def add(self, number: float | None, sign: int) -> None:
        """With a sign of -1, takes the number out again."""
        if number is not None:
            self.count += sign
            self._units += sign * round(number * _UNITS)

    @property
    def total(self) -> float:
        return self._units / _UNITS

    @property
    def mean(self) -> float | None:
        return self.total / self.count if self.count else None
