"""The page, in a real browser."""

import re
import shutil
from pathlib import Path

import pytest
from world import IMPORTS_KERNEL, SLOW, WRONG, Host, ako, commit, configure, doubling

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
TRAP = '<script>document.title = "run"</script> & <img src=x> {{ 7 * 7 }}'
MODEL = f"""{IMPORTS_KERNEL}
kernel.double(1)
pathlib.Path(os.environ["AKO_OUTPUT"], "<i>.pgm").write_bytes(b"P5 4 4 255 " + bytes([99 + (kernel.ROUNDS == 1)] * 16))
print("took", 90 if kernel.ROUNDS == 1 else 100)
"""
# For each piece of text: its colour, and that of the nearest background behind it.
COLOURS = """() => [...document.querySelectorAll("body *")]
    .filter(e => e.tagName != "title" && [...e.childNodes].some(n => n.nodeType == 3 && n.data.trim()))
    .map(e => {
        let behind = e;
        while (getComputedStyle(behind).backgroundColor == "rgba(0, 0, 0, 0)") behind = behind.parentElement;
        return [getComputedStyle(e)[e.tagName == "text" ? "fill" : "color"], getComputedStyle(behind).backgroundColor];
    })"""
CLIPPED = """() => [...document.querySelectorAll("svg text, svg circle")].filter(e => {
    const inner = e.getBoundingClientRect(), outer = e.ownerSVGElement.getBoundingClientRect();
    return inner.left < outer.left || inner.right > outer.right || inner.top < outer.top || inner.bottom > outer.bottom;
}).map(e => e.outerHTML)"""


def luminance(colour):
    channels = [int(value) / 255 for value in re.findall(r"\d+", colour)[:3]]
    linear = [value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4 for value in channels]
    return sum(weight * value for weight, value in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


def contrast(pair):
    low, high = sorted(map(luminance, pair))
    return (high + 0.05) / (low + 0.05)


def reported(folder):
    host = Host(folder)
    commit(host.path, {"model.py": MODEL})
    model = {"command": "python model.py", "regex": r"took (\d+)"}
    configure(
        host.task,
        cases=[{"rows": 4}, {"rows": 900}],
        usage={"calls": [9, 1], "model_ms": 50},
        validate={"model": model},
    )
    for source in (WRONG, SLOW + "# nothing\n", doubling(1) + f"# {TRAP}\n"):
        host.solution.write_text(source)
        ako("bench", host.task, "-m", TRAP, status=None)
    ako("port", host.task)
    ako("validate", host.task)
    assert Path(ako("report", host.task, "--html").out.strip()).resolve() == host.task / "REPORT.html"
    return Path(shutil.copy(host.task / "REPORT.html", "alone.html")).resolve()


@pytest.mark.skipif(not BROWSER, reason="needs Chromium on PATH")
def test_the_page_stands_alone_and_reads_in_light_and_dark_at_any_width(tmp_path):
    from playwright.sync_api import sync_playwright

    path, asked, complaints = reported(tmp_path), [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_context(offline=True).new_page()
        page.on("request", lambda request: asked.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(path.as_uri())
        assert asked == [path.as_uri()] and not complaints and page.title() == "Speed up double"
        sections = ["Iterations", "Cases", "Roofline", "Nsight Compute", "Model", "Gates", "Diff"]
        assert page.locator("h2").all_inner_texts() == sections
        assert page.get_by_role("cell", name=TRAP).count() == 3 and TRAP in page.locator("pre .added").last.inner_text()
        dots = page.get_by_role("img", name="Speedup by iteration").locator("circle")
        wrong, same, faster = (dot.bounding_box() for dot in dots.all())
        assert wrong["x"] < same["x"] < faster["x"] and faster["y"] < same["y"] < wrong["y"]
        assert page.get_by_role("img", name="Speedup by case").locator(".interval").count() == 2
        assert page.get_by_role("img", name="Roofline").locator("circle").count() == 4
        assert (
            "1.111x" in page.locator(".figures").inner_text() and "predicted" in page.locator(".figures").inner_text()
        )
        without, ported = page.locator("img").all()
        assert without.evaluate("e => e.naturalWidth") == ported.evaluate("e => e.naturalWidth") == 4
        for scheme, width in (("light", 1280), ("dark", 1280), ("dark", 360)):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 800})
            colours = page.evaluate(COLOURS)
            assert min(map(contrast, colours)) >= 4.5 and (luminance(colours[0][1]) < 0.5) == (scheme == "dark")
            assert page.evaluate("document.documentElement.scrollWidth") <= width and not page.evaluate(CLIPPED)
            assert without.bounding_box()["y"] == ported.bounding_box()["y"]
