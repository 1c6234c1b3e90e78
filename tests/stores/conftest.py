import pytest

pytest.register_assert_rewrite("stores_support")


@pytest.fixture
def sql(binary, bucket, tmp_path):
    from stores_support import Sql

    return Sql(binary, bucket.env, tmp_path)


@pytest.fixture
def url(tmp_path):
    """A prefix of the test's own."""
    return f"s3://bucket/{tmp_path.name}"
