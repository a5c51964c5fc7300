"""Compares the images that a model wrote, and makes copies for a report."""

import io
import itertools
import math
from pathlib import Path
from typing import TYPE_CHECKING

from ako.common import files
from ako.common.records.model import Output

if TYPE_CHECKING:
    from PIL.Image import Image

_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".ppm", ".pgm")
_LONGEST_SIDE = 768


def is_image(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def _peak(image: "Image") -> float:
    return 65535.0 if image.mode.startswith("I") else 1.0 if image.mode == "F" else 255.0


def _bands(image: "Image") -> list["Image"]:
    if _peak(image) == 255 and image.mode != "L":
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return [band.convert("F") for band in image.split()]


def _error(before: "Image", after: "Image") -> float | None:
    """Return the RMS difference of all frames over the peak value, or None if their formats differ."""
    from PIL import Image, ImageMath, ImageSequence

    means = []
    for old, new in itertools.zip_longest(ImageSequence.Iterator(before), ImageSequence.Iterator(after)):
        if old is None or new is None or old.size != new.size or len(_bands(old)) != len(_bands(new)):
            return None
        for ours, theirs in zip(_bands(old), _bands(new), strict=True):
            squares = ImageMath.lambda_eval(lambda x: (x["a"] - x["b"]) * (x["a"] - x["b"]), a=ours, b=theirs)
            means.append(squares.resize((1, 1), Image.Resampling.BOX).getpixel((0, 0)))
    return math.sqrt(sum(means) / len(means)) / _peak(before)


def compare(name: str, before: Path, after: Path, least_psnr: float) -> Output:
    if files.same(before, after):
        return Output(name, "passed", "identical")
    from PIL import Image  # slow to import, and most models write no image

    try:
        with Image.open(before) as old, Image.open(after) as new:
            error = _error(old, new)
    except (OSError, ValueError, Image.DecompressionBombError) as reason:
        return Output(name, "failed", f"differs, and cannot be read as an image ({type(reason).__name__})", math.inf)
    if error is None or not math.isfinite(error):
        return Output(name, "failed", "has another size, or other channels or frames", math.inf)
    if not error:
        return Output(name, "passed", "identical pixels")
    psnr = -20 * math.log10(error)
    if psnr >= least_psnr:
        return Output(name, "passed", f"PSNR {psnr:.1f} dB", error, psnr)
    needed = f"below {least_psnr:g} dB" if math.isfinite(least_psnr) else "and it must be identical"
    return Output(name, "failed", f"PSNR {psnr:.1f} dB, {needed}", error, psnr)


def picture(path: Path) -> bytes | None:
    """Return the first frame as a PNG that fits a page."""
    from PIL import Image

    try:
        with Image.open(path) as image:
            scale = 255 / _peak(image)
            small = (image if scale == 1 else image.convert("F").point(lambda value: value * scale)).convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError):
        return None
    small.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    small.save(data := io.BytesIO(), "PNG")
    return data.getvalue()
