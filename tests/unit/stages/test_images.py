import math
from pathlib import Path

import numpy
import pytest
from PIL import Image

from ako.stages.validate.gates.model import images


@pytest.mark.parametrize(
    ("shape", "dtype", "suffix"), [((9, 7, 3), "uint8", "png"), ((9, 7), "uint16", "png"), ((9, 7, 4), "uint8", "tif")]
)
def test_psnr_is_as_defined(shape, dtype, suffix):
    rng, peak = numpy.random.default_rng(0), numpy.iinfo(dtype).max
    pixels = [rng.integers(0, peak // 8, shape).astype(dtype) for _ in range(2)]
    paths = [Path(f"{index}.{suffix}") for index in range(3)]
    for array, path in zip([*pixels, pixels[0][1:]], paths, strict=True):
        Image.fromarray(array).save(path)
    expected = 10 * math.log10(peak**2 / ((pixels[0].astype(float) - pixels[1]) ** 2).mean())
    assert images.compare("a", *paths[:2], 20).psnr == pytest.approx(expected, abs=1e-3)
    assert images.compare("a", paths[0], paths[2], 0).status == "failed"
    assert images.picture(paths[0]).startswith(b"\x89PNG")
