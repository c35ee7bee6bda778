"""What the cache of decoded images keeps, and when."""

import numpy as np
import pytest

from nnet.data import cache
from nnet.data.cache import Cache
from tests.helpers import normal

IMAGES = [
    normal(0, 5, 7, 3),
    np.arange(35, dtype=np.uint8).reshape(5, 7, 1).transpose(1, 0, 2)[::-1],
    np.arange(600, dtype=np.uint16).reshape(10, 15, 4),
]


@pytest.mark.parametrize(("slow_decoding", "decodes"), [(0, 1), (np.inf, 2)])
@pytest.mark.parametrize("slab_bytes", [1, 1000, 2**20])
def test_a_quick_image_is_kept_from_its_second_use(monkeypatch, slow_decoding, decodes, slab_bytes):
    monkeypatch.setattr(cache, "SLOW_DECODING", slow_decoding)
    monkeypatch.setattr(cache, "SLAB_BYTES", slab_bytes)
    kept, decoded = Cache(2**20, len(IMAGES)), []
    for epoch in range(4):
        for key, image in enumerate(IMAGES):
            found = kept.get(key, lambda key=key: decoded.append(key) or IMAGES[key])
            assert found.dtype == image.dtype and found.flags.aligned
            np.testing.assert_array_equal(found, image)
        assert bool(kept.nbytes) == (epoch + 1 >= decodes)
    assert decoded == [0, 1, 2] * decodes
