import pytest

from qdsl.data import read_matrix, read_table
from qdsl.limits import Limits


@pytest.fixture
def write_file(tmp_path):
    def write(content):
        path = tmp_path / "f.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def load_table(write_file):
    return lambda content, **options: read_table(write_file(content), Limits(), **options)


@pytest.fixture
def load_columns(load_table):
    def read(content, **options):
        result = load_table(content, **options)
        return {name: result.get_column(name).tolist() for name in result.names}

    return read


@pytest.fixture
def load_matrix(write_file):
    return lambda content, **options: read_matrix(write_file(content), Limits(), **options).tolist()
