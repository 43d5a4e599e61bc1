"""What a network's C costs on the computer that runs it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Footprint:
    arithmetic: str
    flash_bytes: int
    """Of its constants. The code adds what the compiler makes of it."""
    ram_bytes: int
    """Of its buffers, beside the caller's inputs and outputs."""
    multiply_adds: int

    @property
    def in_words(self) -> str:
        return (
            f"{self.arithmetic}; {self.flash_bytes:,} bytes of flash for constants, {self.ram_bytes:,} "
            f"bytes of RAM, {self.multiply_adds:,} multiply-adds"
        )
