"""What the processor says of itself."""

from functools import cache
from pathlib import Path


@cache
def cpu_info() -> dict[str, str]:
    """The first processor's entries of /proc/cpuinfo; empty on other systems."""
    path = Path("/proc/cpuinfo")
    lines = path.read_text().partition("\n\n")[0].splitlines() if path.exists() else []
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
