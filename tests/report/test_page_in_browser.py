import pytest

from compare_interface import analyze, compare
from tests.report.browser import CHROMIUM, chromium, opened, painted
from tests.report.drawn_runs import HOSTILE, write_pair

pytestmark = [pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed"), pytest.mark.xdist_group("browser")]


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return compare(*write_pair(folder)).to_html(folder / "page.html")


def details(page, view):
    return page.locator(f"#{view} .details").inner_text()


def in_view(page):
    return page.locator("#timeline .range").inner_text()


def picture(page):
    painted(page)
    return page.evaluate("document.querySelector('canvas').toDataURL()")


def test_a_finding_lights_up_both_views(browser, path):
    with opened(browser, path) as page:
        before = picture(page)
        page.locator("button.finding", has_text="Attention_2").click()
        lit = [text.split()[1] for text in page.locator(".flame .lit.slower").all_inner_texts()]
        assert [name[:11] for name in lit] == ["Attention_2", "aten::softm", "softmax_ker"]
        assert page.locator(".flame .faded", has_text="MLP_2").count() == 1
        assert "0.3 ms → 0.9 ms" in details(page, "flame")
        assert "Base 4 · Comparison 4" in details(page, "timeline")  # the operator, its launch, the module, the kernel
        assert picture(page) != before
        page.keyboard.press("Escape")
        assert page.locator(".flame .faded").count() == 0
        assert picture(page) == before


def test_a_click_zooms_the_flame_graph(browser, path):
    with opened(browser, path) as page:
        whole = page.locator(".flame").bounding_box()["width"]
        assert page.locator(".flame .removed", has_text="▼").count() == 3
        block = page.locator(".flame .box", has_text="Block_1")
        assert block.bounding_box()["width"] == pytest.approx(whole * 1000 / 4800, abs=2)
        block.click()
        assert block.bounding_box()["width"] == pytest.approx(whole, abs=2)
        assert page.locator(".flame .box", has_text="Block_0").count() == 0
        page.locator(".flame .box", has_text="Model_0").click()
        page.locator(".widths").select_option("1")
        assert block.bounding_box()["width"] == pytest.approx(whole * 900 / 4200, abs=2)
        assert page.locator(".flame .removed").count() == 0


def test_search_lights_what_matches(browser, path):
    with opened(browser, path) as page:
        page.keyboard.press("/")
        page.keyboard.type("GEMM")
        assert page.locator("#status").inner_text() == "4 boxes match"
        assert [text[:4] for text in page.locator(".flame .lit").all_inner_texts()] == ["gemm"] * 4
        assert "Base 8 · Comparison 8" in details(page, "timeline")  # each with its launch


def test_the_timeline_zooms_pans_and_picks(browser, path):
    with opened(browser, path) as page:
        canvas, whole = page.locator("canvas"), in_view(page)
        canvas.scroll_into_view_if_needed()
        page.get_by_label("Zoom in", exact=True).click()
        zoomed = in_view(page)
        assert float(zoomed.split()[0]) == pytest.approx(float(whole.split()[0]) / 2, abs=0.01)
        box = canvas.bounding_box()
        page.mouse.move(box["x"] + 500, box["y"] + 10)
        page.mouse.down()
        page.mouse.move(box["x"] + 400, box["y"] + 10)
        page.mouse.up()
        assert float(in_view(page).split()[-2]) > float(zoomed.split()[-2])
        canvas.press("0")
        assert in_view(page) == whole
        canvas.click(position={"x": box["width"] * 0.62, "y": box["height"] - 40})  # the comparison's stream
        assert "softmax_kernel" in details(page, "timeline")
        assert "in Attention_2" in details(page, "flame")


def test_it_works_by_keyboard_and_in_the_dark(browser, path):
    with opened(browser, path, color_scheme="dark") as page:
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(17, 21, 27)"
        for key in ("ArrowDown", "ArrowDown", "ArrowRight", "Enter"):
            page.locator(".flame").press(key)
        assert page.locator("#status").inner_text() == "Block_1"
        whole = in_view(page)
        page.locator("canvas").press("n")
        assert in_view(page) != whole
        assert "Block_1" in details(page, "timeline") or "Norm_1" in details(page, "timeline")


def test_hostile_names_stay_text(browser, tmp_path):
    result = compare(*write_pair(tmp_path, attention=HOSTILE, kernel=HOSTILE))
    with opened(browser, result.to_html(tmp_path / "page.html")) as page:
        page.locator("button.finding", has_text="<img src=x").click()
        assert "<img src=x onerror=alert(1)><!--{{7*7}}" in details(page, "flame")
        page.locator("#search").fill("<img")
        assert page.locator("#status").inner_text() == "8 boxes match"
        assert page.locator("img").count() == 0


def test_one_saved_run_has_a_flame_graph(browser, tmp_path):
    analyze(write_pair(tmp_path)[0], save=tmp_path / "base.profile")
    with opened(browser, analyze(tmp_path / "base.profile").to_html(tmp_path / "page.html")) as page:
        page.locator(".flame .box", has_text="Block_3").click()
        assert "0.9 ms a step" in details(page, "flame")
        assert page.locator("canvas, .flame .slower, .flame .faster").count() == 0
