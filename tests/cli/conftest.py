import pytest

from gatework.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in an empty folder, check its exit status, and give its output, or its complaint."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as end:
            main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert (end.value.code or 0) == status, printed.err
        return printed.err if status else printed.out

    return run
