import pytest

pytest.register_assert_rewrite("engine_data", "engine_runner")


@pytest.fixture
def engine(binary, tmp_path):
    from engine_runner import Engine

    return Engine(binary, tmp_path)
