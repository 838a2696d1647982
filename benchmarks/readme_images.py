"""Draws the README's two pictures, docs/summary.png and docs/page.png, from the sample pair.

    python -m benchmarks.readme_images

It needs Chromium, LibreOffice, pdftoppm and Pillow.
"""

import subprocess
import tempfile
from io import BytesIO
from pathlib import Path

from PIL import Image, ImageOps

from compare_interface import compare
from tests.report.browser import chromium, opened, painted

DOCS = Path("docs")
WIDTH, MARGIN = 1440, 16


def summary_picture(workbook: Path) -> Image.Image:
    """The first printed page of the workbook, which is the Summary sheet."""
    folder = workbook.parent
    first_page = 'pdf:calc_pdf_Export:{"PageRange":{"type":"string","value":"1"}}'
    profile = f"-env:UserInstallation={(folder / 'office').as_uri()}"
    subprocess.run(["soffice", profile, "--convert-to", first_page, "--outdir", folder, workbook], check=True)
    printed = subprocess.check_output(["pdftoppm", "-r", "300", "-png", workbook.with_suffix(".pdf")])
    sheet = Image.open(BytesIO(printed)).convert("RGB")
    sheet = sheet.crop(ImageOps.invert(sheet).getbbox())
    sheet = ImageOps.contain(sheet, (WIDTH - 2 * MARGIN, WIDTH), Image.Resampling.LANCZOS)
    return ImageOps.expand(sheet, MARGIN, "white")


def page_picture(html: Path) -> Image.Image:
    """The page down to the end of the timeline."""
    with chromium() as browser, opened(browser, html, viewport={"width": WIDTH, "height": WIDTH}) as page:
        painted(page)
        timeline = page.locator("canvas").bounding_box()
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": timeline["y"] + timeline["height"]}
        return Image.open(BytesIO(page.screenshot(clip=clip))).convert("RGB")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        workbook, html = Path(folder, "report.xlsx"), Path(folder, "page.html")
        runs = "sample_traces/gpt/base", "sample_traces/gpt/candidate"
        compare(*runs, output_path=workbook, html=html)
        for name, picture in (("summary", summary_picture(workbook)), ("page", page_picture(html))):
            picture.quantize(128, Image.Quantize.MAXCOVERAGE, kmeans=1).save(DOCS / f"{name}.png", optimize=True)


if __name__ == "__main__":
    main()
