"""The release's number."""

from importlib import metadata


def version() -> str:
    """As installed; "unknown" for a checkout that is only on the path."""
    try:
        return metadata.version("gatework")
    except metadata.PackageNotFoundError:
        return "unknown"
