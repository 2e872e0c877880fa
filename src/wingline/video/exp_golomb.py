"""Exp-Golomb codes, in which small numbers take few bits."""

_MAX_PREFIX_BITS = 48


class BitWriter:
    def __init__(self) -> None:
        self._codes: list[str] = []

    def write_bits(self, value: int, bits: int) -> None:
        self._codes.append(f"{value:0{bits}b}")

    def write_unsigned(self, value: int, order: int = 0) -> None:
        """Values under 2**order take order + 1 bits, and each doubling takes two more."""
        value += 1 << order
        self.write_bits(value, 2 * value.bit_length() - 1 - order)

    def write_signed(self, value: int, order: int = 0) -> None:
        self.write_unsigned(2 * value - 1 if value > 0 else -2 * value, order)

    def to_bytes(self) -> bytes:
        bits = "".join(self._codes)
        size = -(-len(bits) // 8)
        return int(bits.ljust(8 * size, "0"), 2).to_bytes(size, "big")


class BitReader:
    """Raises `ValueError` on data that ends early or has a prefix over _MAX_PREFIX_BITS."""

    def __init__(self, data: bytes) -> None:
        self._bits = f"{int.from_bytes(data, 'big'):0{8 * len(data)}b}"
        self._position = 0

    @property
    def is_at_end(self) -> bool:
        return self._position >= len(self._bits)

    def read_bits(self, bits: int) -> int:
        start, self._position = self._position, self._position + bits
        if self._position > len(self._bits):
            raise ValueError("the data ends early")
        return int(self._bits[start : self._position], 2)

    def read_unsigned(self, order: int = 0) -> int:
        start = self._position
        self._position = self._bits.index("1", start, start + _MAX_PREFIX_BITS)
        return self.read_bits(self._position - start + order + 1) - (1 << order)

    def read_signed(self, order: int = 0) -> int:
        code = self.read_unsigned(order)
        return (code + 1) // 2 if code % 2 else -code // 2
