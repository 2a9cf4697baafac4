"""What the processor says of itself."""

from functools import cache
from pathlib import Path


@cache
def cpu_info() -> dict[str, str]:
    """The first processor's entries of /proc/cpuinfo; empty on other systems."""
    path = Path("/proc/cpuinfo")
    if not path.exists():
        return {}
    first_processor, _, _ = path.read_text().partition("\n\n")
    entries = (line.partition(":") for line in first_processor.splitlines())
    return {key.strip(): value.strip() for key, _, value in entries}
