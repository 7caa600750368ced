"""The page, in headless Chromium."""

import shutil
from pathlib import Path

import pytest
from helpers import SAMPLES, kernel, nest

SOFTMAX = str(next(path for path in SAMPLES if path.stem == "softmax"))


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    path = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("needs Chromium")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser, irtool):
    """Open a command's page. It may neither fail nor fetch anything."""
    page, troubles = browser.new_page(), []
    page.on("pageerror", troubles.append)
    page.on("request", lambda request: request.url.endswith("/page.html") or troubles.append(request.url))

    def open_page(*arguments):
        irtool(*arguments, "--html", "page.html")
        page.goto(Path("page.html").absolute().as_uri())
        return page

    yield open_page
    page.close()
    assert troubles == []


def sides(page):
    return [page.locator(f"#{side} option:checked").inner_text() for side in ("left", "right")]


def test_a_page_is_small_and_holds_no_path(irtool):
    assert irtool("lower", SOFTMAX, "--html", "page.html") == (0, "", "")
    text = Path("page.html").read_text()
    assert len(text.encode()) < 200_000
    assert str(Path(SOFTMAX).parent) not in text


def test_the_keys_go_through_the_passes_that_change_something(show):
    page = show("lower", SOFTMAX)
    assert sides(page)[1] == "lower-cross-thread-reduction"
    page.keyboard.press("ArrowRight")
    assert sides(page)[1] == "lower-blocks"
    for _ in range(20):
        page.keyboard.press("ArrowRight")
    assert sides(page)[1] == "CUDA"


def test_any_two_stages_show_their_whole_text(show, irtool):
    page = show("lower", SOFTMAX)
    page.select_option("#left", label="input")
    page.select_option("#right", label="CUDA")
    page.keyboard.press("f")
    for column, command in ((2, "fmt"), (4, "emit")):
        shown = page.locator(f"#code td.line:nth-child({column})").all_text_contents()
        assert shown == [line.strip() for line in irtool(command, SOFTMAX)[1].splitlines()]


def test_a_search_opens_the_fold_that_it_is_in(show):
    page = show("lower", SOFTMAX)
    assert page.locator(".line", has_text="prim_func").count() == 0
    page.keyboard.press("/")
    page.keyboard.type("PRIM_f")
    assert page.locator(".hit").all_text_contents() == ["prim_f"] * 2


def test_selecting_a_line_marks_what_it_became(show):
    page = show("lower", SOFTMAX)
    page.select_option("#left", label="input")
    page.select_option("#right", label="CUDA")
    page.locator("td.line:nth-child(2)", has_text="B[v_i, v_j] =").click()
    (became,) = page.locator("td.traced:nth-child(4)").all_text_contents()
    assert became.startswith("B[")


def test_a_finding_is_marked_on_its_lines(show):
    body = 'S = T.alloc_shared((64,))\ntx = T.launch_thread("threadIdx.x", 64)\nS[tx] = A[tx]\nB[tx] = S[63 - tx]'
    Path("race.tir").write_text(kernel(body, A=(64,), B=(64,)))
    page = show("check", "race.tir")
    assert page.locator("#stages .fault").count() == 1
    marked = page.locator("td.line:nth-child(4):has(.label)").all_text_contents()
    assert [text.partition("▲")[0] for text in marked] == ["S[tx] = A[tx]", "B[tx] = S[63 - tx]"]


def test_a_function_is_not_compared_with_the_one_before_it(show):
    text = kernel('tx = T.launch_thread("threadIdx.x", 64)\nB[tx] = A[tx]', A=(64,), B=(64,))
    Path("two.tir").write_text(text + text.replace("main", "racy").replace("B[tx]", "B[0]"))
    assert sides(show("check", "two.tir")) == ["racy: input"] * 2


def test_an_allreduce_is_drawn_by_group_and_warp(show):
    block = 'with T.sblock("B"):\n    vi, vk = T.axis.remap("SR", [i, k])\n    with T.init():\n        B[vi] = 0\n'
    body = nest([("i", 4, "threadIdx.y"), ("k", 24, "threadIdx.x")], block + "    B[vi] += A[vi, vk]")
    Path("rows.tir").write_text(kernel(body, A=(4, 24), B=(4,)))
    page = show("lower", "rows.tir")
    page.keyboard.press("t")
    cells = page.locator(".grid i").evaluate_all(
        "all => all.map(i => [getComputedStyle(i).backgroundColor, i.className])"
    )
    colours = list(dict.fromkeys(colour for colour, _ in cells))
    assert [colours.index(colour) for colour, _ in cells] == [thread // 24 for thread in range(96)]
    assert [thread for thread, (_, kind) in enumerate(cells) if kind] == [0, 32, 64]


def test_the_input_stays_text(show):
    nasty = "</script><img src=x onerror=boom()><!-- $js ${data} &amp;"
    Path("<b>.tir").write_text(kernel(f'with T.sblock("{nasty}"):\n    B[0] = 1', B=(1,)))
    page = show("lower", "<b>.tir")
    assert page.locator("h1").inner_text() == "<b>.tir"
    assert page.locator(".line", has_text=nasty).count() == 1
    assert page.locator("img, b").count() == 0


def test_a_layout_is_drawn_by_thread(show):
    page = show("lower", str(next(path for path in SAMPLES if path.stem == "tile_softmax")))
    page.keyboard.press("t")
    tips = page.locator(".grid").first.locator("i").evaluate_all("all => all.map(i => i.title)")
    assert tips == [f"thread {element // 4}" for element in range(4 * 128)]


def test_a_long_diff_is_drawn_in_parts_that_follow_the_selection(show, irtool):
    body = "\n".join(f"B[tx] = B[tx] + {at}.5" for at in range(1200))
    Path("long.tir").write_text(kernel(nest([("tx", 4, "threadIdx.x")], body), B=(4,)))
    page = show("lower", "long.tir", "-p", "insert-barriers")
    page.keyboard.press("f")

    def ends():
        numbers = [int(each) for each in page.locator("#code tr td:nth-child(3)").all_inner_texts() if each]
        return numbers[0], numbers[-1]

    assert ends()[0] == 1 < ends()[1] <= 500
    first_end = ends()[1]
    page.get_by_text("later rows").click()
    assert ends()[0] == first_end + 1
    page.keyboard.press("k")
    assert page.locator(".selected").inner_text().endswith("T.float32(1199.5)")
    assert ends()[1] == irtool("lower", "long.tir", "-p", "insert-barriers")[1].count("\n")
