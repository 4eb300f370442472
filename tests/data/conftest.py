import pytest

from gatework.data.series import SeriesOptions, read_series


@pytest.fixture
def save(tmp_path):
    """Write text or bytes to a file, and give its path."""

    def save(content):
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read(save):
    """Read series from a DataFrame, or from a file that holds the given text."""

    def read(source, like=None, **options):
        return read_series(
            save(source) if isinstance(source, str) else source, SeriesOptions(**options), like
        )

    return read
