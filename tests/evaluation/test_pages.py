"""What the report says first, and how every page lies in a real browser."""

import base64
import io
import json
from html import escape
from importlib.metadata import version

import numpy as np
import pytest
from bs4 import BeautifulSoup
from in_c import needs
from photos import TINTS, photo, photo_folder
from PIL import Image

from bench.report_picture import in_chromium
from edgecl.evaluation.scores import wilson_interval

LONG_NAME = "a_class_name_that_is_long_and_has_no_place_to_break_" * 2
SMALL = ("--model", "mlp", "--input", "3x8x8")
# For each frame: its elements' count, and the text that lies outside the screen, or outside its own element.
MEASURING = """<script>
const measured = frame => {
  const page = frame.contentDocument, all = [...page.body.querySelectorAll("*")];
  const isCut = each => {
    const box = each.getBoundingClientRect();
    const spills = each instanceof frame.contentWindow.HTMLElement && each.clientWidth
      && each.scrollWidth > each.clientWidth + 1;
    const edge = each.ownerSVGElement?.getBoundingClientRect() ?? {left: 0, right: frame.clientWidth};
    return spills || (box.width && (box.left < edge.left - 1 || box.right > edge.right + 1));
  };
  return [all.length, all.filter(isCut).map(each => each.tagName + " " + each.textContent.slice(0, 40))];
};
const allFrames = [...document.querySelectorAll("iframe")];
onload = () => document.body.textContent = JSON.stringify(allFrames.map(measured));
</script>"""


@pytest.fixture
def misfiled(tmp_path):
    """Two of the seven test photos in the folder stork show a heron."""
    photo_folder(tmp_path / "birds/train")
    photo_folder(tmp_path / "birds/test", count=5)
    for number in (5, 6):
        photo("heron", number).save(tmp_path / f"birds/test/stork/{number}.png")
    return tmp_path / "birds"


@pytest.fixture
def run(cli, misfiled, tmp_path):
    def report_and_page(*options):
        report = json.loads(cli("run", misfiled, *options, "--out", tmp_path / "out", "--json"))
        return report, BeautifulSoup(
            (tmp_path / "out/report.html").read_text(encoding="utf-8"), "html.parser"
        )

    return report_and_page


def words(element):
    return " ".join(element.text.split())


@pytest.mark.slow
def test_the_report_opens_with_the_accuracy_the_board_and_the_mistakes(run, cli, tmp_path):
    report, page = run("--backbone", "auto", "--device", "nrf52840")
    assert [each.text for each in page("h2")[:5]] == [
        "How accurate is it?",
        "Does it fit nrf52840?",
        "Which classes does it confuse?",
        "Which photos did it get wrong?",
        "The continual learning metrics",
    ]
    accuracy, board = (words(each) for each in page.find(class_="answers")("div", recursive=False))
    assert report["accuracy_interval"] == [*wilson_interval(15, 17)]
    assert all(part in accuracy for part in ("88.2% give or take 22.6 points", "15 of 17", "65.7% to 96.7%"))
    assert [words(each) for each in page("li")] == ["stork was taken for heron in 2 of 7 images."]
    captions = sorted((each.small.text, each.b.text) for each in page("figure"))
    assert captions == [("5.png", "heron"), ("6.png", "heron")]
    for each in page("figure"):
        picture = Image.open(io.BytesIO(base64.b64decode(each.img["src"].split(",")[1])))
        np.testing.assert_allclose(np.mean(picture, axis=(0, 1)), TINTS["heron"], atol=15)
    assert "Sample storage size (SSS)" in page.text
    assert [report["versions"][name] for name in ("torch", "numpy")] == [version("torch"), np.__version__]
    assert f"numpy {np.__version__}" in page.text

    to_c = ("--to", "c", "--device", "nrf52840", "--out", tmp_path / "c", "--json")
    exported = json.loads(cli("export", tmp_path / "out/learner.ecl", *to_c))
    assert "Yes Cortex-M4F" in board
    assert report["board"]["memory"]["RAM"]["used_bytes"] == exported["ram_bytes"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ((*SMALL, "--width", 16), ""),
        ((*SMALL, "--width", 16, "--set", "momentum=0.9"), "the C library cannot run this recipe"),
        ((*SMALL, "--width", 170, "--set", "average=0"), "of RAM"),
    ],
)
def test_a_board_fits_only_if_the_c_export_does(run, options, reason):
    report, page = run(*options, "--device", "nrf52840", "--buffer", "5KB", "--ram", "32MiB")
    assert (report["board"]["fits"], page.find(class_="no") is None) == (not reason, not reason)
    assert reason in report["board"]["reason"]


@pytest.mark.slow
@needs("chromium")
def test_no_page_cuts_a_line_off_on_a_phone_or_a_desktop(cli, misfiled, tmp_path):
    for part in ("train", "test"):
        (misfiled / part / "stork").rename(misfiled / part / LONG_NAME)
    out = ("--out", tmp_path)
    cli("simulate", misfiled, *SMALL, "--width", 16, "--device", "nrf52840", "--score-every", 10, *out)
    cli("evaluate", tmp_path / "learner.ecl", misfiled, *out)
    cli("plan", misfiled, *SMALL, "--width", 16, "--set", "steps=1", "--set", "quality=35", *out)
    cli("forgetting", misfiled, *SMALL, "--width", 16, "--first-steps", 2, "--second-steps", 2, *out)
    pages = [path.read_text(encoding="utf-8") for path in sorted(tmp_path.glob("*.html"))]
    too_wide = f'<p style="white-space: nowrap">{LONG_NAME}</p>'
    frames = [(page, width) for page in pages for width in (360, 720, 1200)] + [(too_wide, 360)]
    (tmp_path / "frames.html").write_text(
        "".join(f'<iframe width="{width}" srcdoc="{escape(page)}"></iframe>' for page, width in frames)
        + MEASURING,
        encoding="utf-8",
    )
    shown = in_chromium(tmp_path / "frames.html", "--dump-dom")
    *found, (_, noticed) = json.loads(BeautifulSoup(shown, "html.parser").body.text)
    assert [(elements > 50, cut) for elements, cut in found] == [(True, [])] * 12
    assert noticed
