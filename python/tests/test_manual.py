import pytest
from conftest import examples


@pytest.mark.parametrize("example", examples("docs/python.md", "python") + examples("python/README.md", "python"))
def test_each_example_gets_a_share(boot, example):
    said = boot("A100-80GB").python(example)
    assert any(memory in said for memory in ("9728", "19968", "40192"))
