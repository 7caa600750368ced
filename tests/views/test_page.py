"""The HTML report, in headless Chromium."""

import re
import shutil
from pathlib import Path

import pytest
from helpers import SAMPLES, kernel, nest, tiles
from hopper_programs import GEMM, without

FOLDER = SAMPLES[0].parent
SOFTMAX, PIPELINE = str(FOLDER / "softmax.tir"), str(FOLDER / "tile_pipeline.tir")
MISCOMPILE = FOLDER / "dumps" / "missing_barrier"
REVERSE = tiles("S = T.alloc_shared((64,))\nS[tx] = A[tx]\nB[tx] = S[63 - tx]", A=(64,), B=(64,))
COPY = tiles("B[tx] = A[tx]", A=(64,), B=(64,))
WIDE = {"width": 1280, "height": 720}

IS_IN_VIEW = """element => {
    const { left, right, top, bottom } = element.getBoundingClientRect();
    const corners = [[left + 1, top + 1], [right - 1, bottom - 1]];
    return corners.every(([x, y]) => element.contains(document.elementFromPoint(x, y)));
}"""


@pytest.fixture(scope="module")
def tab():
    api = pytest.importorskip("playwright.sync_api")
    path = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("needs Chromium")
    with api.sync_playwright() as playwright:
        context = playwright.chromium.launch(executable_path=path).new_context(permissions=["clipboard-read"])
        context.set_default_timeout(10_000)
        yield context.new_page()


@pytest.fixture
def show(tab, irtool):
    """Open a command's page. It may neither fail nor fetch anything."""
    troubles = []
    listeners = {
        "pageerror": lambda error: troubles.append(error.stack),
        "request": lambda request: "/page.html" in request.url or troubles.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_page(*arguments, size=WIDE):
        assert irtool(*map(str, arguments), "--html", "page.html")[0] in (0, 1, 4)
        tab.set_viewport_size(size)
        tab.goto(Path("page.html").absolute().as_uri())
        return tab

    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert troubles == []


def written(text, name="kernel.tir"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return name


def long_kernel(lines, changed=()):
    body = (f"B[tx] = B[tx] {'-' if at in changed else '+'} {at}.5" for at in range(lines))
    return kernel(nest([("tx", 4, "threadIdx.x")], "\n".join(body)), B=(4,))


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def sides(page):
    """Return the stages in the pickers, which must be those over the diff."""
    picked = texts(page, "header option:checked")
    assert texts(page, ".heads b") == picked
    return picked


def choose(page, left, right):
    page.select_option("#left", label=left)
    page.select_option("#right", label=right)


def line(page, side, text):
    return page.locator(f".line.{side}", has_text=text).first


def in_view(locator):
    return locator.evaluate(IS_IN_VIEW)


def numbered(page, side):
    """Return the number and the text of each line on one side that has a number."""
    pairs = zip(texts(page, f"#code .number.{side}"), texts(page, f".line.{side} code"), strict=True)
    return [(int(number), text) for number, text in pairs if number]


# Stages and diffs


def test_a_page_is_small_and_holds_no_path(irtool):
    for command, subject in (("lower", SOFTMAX), ("check", str(MISCOMPILE))):
        irtool(command, subject, "--html", "page.html")
        text = Path("page.html").read_text()
        assert len(text.encode()) < 200_000
        assert str(FOLDER) not in text


def test_the_keys_go_through_the_passes_that_change_something(show):
    page = show("lower", SOFTMAX)
    assert sides(page)[1] == "lower-cross-thread-reduction"
    page.keyboard.press("ArrowRight")
    assert sides(page)[1] == "lower-blocks"
    for _ in range(12):
        page.keyboard.press("ArrowRight")
    assert sides(page)[1] == "CUDA"


def test_any_two_stages_show_their_whole_text(show, irtool):
    page = show("lower", SOFTMAX)
    choose(page, "input", "CUDA")
    page.keyboard.press("f")
    for side, command in (("left", "fmt"), ("right", "emit")):
        assert texts(page, f".line.{side}") == [each.strip() for each in irtool(command, SOFTMAX)[1].splitlines()]


def test_a_long_diff_is_drawn_in_parts_that_follow_the_selection(show):
    page = show("lower", written(long_kernel(1200)), "-p", "lower-blocks")
    choose(page, "input", "lower-blocks")
    assert numbered(page, "right")[-1][0] == 500
    page.get_by_text("later rows").click()
    assert numbered(page, "right")[0][0] == 501
    page.keyboard.press("k")
    assert numbered(page, "right")[-1] == (1203, "B[tx] = B[tx] + T.float32(1199.5)")
    assert in_view(page.locator(".selected"))


def test_the_input_stays_text(show):
    nasty = "</script><img src=x onerror=boom()><!-- $js ${data} &amp;"
    body = f'with T.sblock("{nasty}"):\n    B[tx + 1] = 1  # {nasty}'
    page = show("check", written(tiles(body, B=(64,)), "<u>.tir"))
    assert texts(page, "h1") == ["<u>.tir"]
    line(page, "right", nasty).click()
    assert nasty in page.inner_text("#status") and nasty in page.inner_text(".excerpt")
    assert page.locator("img, u").count() == 0


# The URL


def view(page):
    return sides(page), texts(page, ".selected"), page.input_value("#search"), texts(page, "#code")


def test_a_reload_and_a_link_give_the_same_view(show):
    page = show("lower", SOFTMAX)
    choose(page, "lower-blocks", "insert-barriers")
    line(page, "right", "T.tvm_storage_sync").click()
    page.fill("#search", "Peak &")
    page.click("#fold")
    before, link = view(page), page.url
    page.reload()
    assert view(page) == before
    page.goto("about:blank")
    page.goto(link)
    assert view(page) == before


def test_back_and_forward_go_through_the_pairs(show):
    page = show("lower", SOFTMAX)
    first = view(page)
    page.select_option("#right", label="CUDA")
    page.keyboard.press("j")
    second = view(page)
    page.go_back()
    assert view(page) == first
    page.go_forward()
    assert view(page) == second


def test_a_link_to_what_the_page_lacks_gives_its_first_view(show):
    page = show("lower", SOFTMAX)
    first, file = sides(page), page.url.partition("#")[0]
    for fragment in ("function=0&left=0&right=99", "function=length&left=0&right=1", "%"):
        page.goto(f"{file}#{fragment}")
        assert sides(page) == first
    page.goto(f"{file}#function=0&left=0&right=0&line=0.999&finding=3")
    assert view(page)[:2] == (["input", "input"], [])


# Line numbers and trails


def test_line_numbers_are_the_files(show):
    file = FOLDER / "row_sum_ragged.tir"
    own = dict(enumerate((each.strip() for each in file.read_text().splitlines()), 1))
    page = show("lower", file)
    choose(page, "input", "CUDA")
    shown = numbered(page, "left")
    assert len(shown) == 10 and shown == [(number, own[number]) for number, _ in shown]
    assert {own[number] for number, text in numbered(page, "right") if "+= A[" in text} == {own[23]}


def test_a_findings_lines_have_the_numbers_of_its_diagnostic(show, irtool):
    file = written("# Two lines\n\n" + REVERSE)
    page = show("check", file)
    assert f"--> {page.inner_text('.place')}\n" in irtool("check", file)[2]
    assert page.inner_text(".finding button small").endswith("in input, line 8")
    marked = page.locator(".row:has(.label)")
    assert texts(marked, ".number.right") == texts(page, ".excerpt .number") == ["7", "8"]
    assert texts(marked, ".label") == ["▲ thread 63 of block 0 writes it", "▲ thread 0 of block 0 reads it"]


@pytest.mark.parametrize(
    ("sample", "start", "ends"),
    [
        ("row_sum_ragged", "B[v_i0] = T.float32(0.0)", ["B_partial = 0.0f;"]),
        ("softmax", "B[v_i, v_j] =", ["B["]),
        ("softmax_plain", "total[i] = T.float32(0.0)", ["total_total = 0.0f;"]),
        ("softmax_plain", "total[i] = total[i] +", ["total_total += B_own[lane];", "total_total += __shfl_xor_sync"]),
        ("softmax_plain", "for k in range(1000)", ["peak_total = max_f32(peak_total, A_own[lane]);"]),
    ],
)
def test_a_line_is_followed_through_every_stage_into_the_cuda(show, sample, start, ends):
    page = show("lower", FOLDER / f"{sample}.tir")
    choose(page, "input", "CUDA")
    line(page, "left", start).click()
    assert texts(page, "#stages tr[data-stage]:not(.traced)") == []
    became = texts(page, ".traced.right")
    assert all(any(each.startswith(end) for each in became) for end in ends)
    assert not any("blockIdx" in each for each in became)


def test_a_line_is_followed_through_dumps_until_a_pass_replaces_it(show):
    page = show("check", MISCOMPILE)
    line(page, "right", "63 - tx").click()
    assert re.match(r"From 065_tl.ThreadSync.py:24 +s_1\[k \* 64", page.inner_text("#status"))
    choose(page, "022_tl.LowerTileOp", "065_tl.ThreadSync")
    assert ["63 - tx" in each for each in texts(page, ".traced.left")] == [True]
    page.select_option("#left", label="000_pass_fn")
    line(page, "left", "T.fill").click()
    assert page.inner_text("#status").startswith("Its trail ends at 022_tl.LowerTileOp.")


def test_a_trail_is_scrolled_into_view(show):
    page = show("lower", written(long_kernel(700)))
    page.fill("#search", "650.5")
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    page.keyboard.press("f")
    page.locator("#stages tr", has_text="CUDA").click()
    assert "650.5" in page.inner_text(".traced.right") and in_view(page.locator(".traced.right"))


# Keys and copying


def test_a_search_opens_its_folds_and_escape_clears_it(show):
    page = show("lower", SOFTMAX)
    assert line(page, "left", "prim_func").count() == 0
    page.keyboard.press("/")
    page.keyboard.type("PRIM_f")
    assert texts(page, ".hit") == ["prim_f"] * 2
    page.keyboard.press("Escape")
    assert (page.input_value("#search"), texts(page, ".hit"), texts(page, "#hits")) == ("", [], [""])


@pytest.mark.parametrize("key", ["ArrowDown", "PageDown", "End"])
def test_the_keys_scroll_the_code_after_a_click_elsewhere(show, key):
    page = show("lower", written(long_kernel(100)))
    page.locator("#stages tr", has_text="CUDA").click()
    page.keyboard.press(key)
    page.wait_for_function("() => document.getElementById('scroll').scrollTop > 0")
    assert sides(page)[1] == "CUDA"


def test_a_copy_has_one_sides_text(show, irtool):
    file = str(FOLDER / "row_sum_ragged.tir")
    page = show("lower", file)
    for side, passes in (("left", "trim-threads"), ("right", "lower-cross-thread-reduction")):
        line(page, side, "for i0_0").locator(".builtin").hover()
        page.mouse.down()
        last = line(page, side, "+ A[v_i0, v_k]").locator("code").bounding_box()
        page.mouse.move(last["x"] + last["width"] / 2, last["y"] + 4, steps=3)
        page.mouse.up()
        page.keyboard.press("ControlOrMeta+c")
        (wanted,) = re.findall(r"(?s) +for i0_0.*\+ A\[v_i0, v_k\]\n", irtool("lower", file, "-p", passes)[1])
        assert page.evaluate("navigator.clipboard.readText()") == wanted
        assert page.evaluate("String(getSelection())").count("for i0_1") == 1


# Verdicts


def test_a_finding_stays_with_its_function(show):
    page = show("check", written(COPY + REVERSE.replace("main", "racy")))
    assert texts(page, "#function option:checked") == ["racy: finding"]
    assert texts(page, ".finding b") == ["error[race]: two threads race on S[63]"]
    page.select_option("#function", label="main: ok")
    assert (texts(page, "#verdict b"), texts(page, ".finding, .label, #stages .fault")) == (["ok"], [])
    assert "B[tx] = A[tx];" in texts(page, ".line.right")


def test_what_was_not_judged_is_shown_first_and_never_as_ok(show):
    never_finite = tiles("B[tx] = T.sqrt(A[tx] - T.float32(5000000))", A=(64,), B=(64,))
    page = show("check", written(COPY + never_finite.replace("main", "roots")))
    assert texts(page, "#verdict b") == ["inconclusive"] and texts(page, "#stages .ok") == []
    assert re.search(r"(?s)^not judged.*64 of the 64 elements of B.*--inputs", page.inner_text("#findings"))
    assert texts(page, "#stages tr:last-child .result") == ["not run"]


def test_a_function_that_cannot_be_read_is_reported(show):
    page = show("check", written(COPY + COPY.replace("main", "odd").replace("A[tx]", "T.frobnicate(A[tx])")))
    assert texts(page, "#function option:checked") != ["main: ok"]
    assert "T.frobnicate" in page.inner_text(".excerpt") and texts(page, ".line") == []


def test_a_skipped_dump_is_not_shown_as_the_one_before(show):
    odd = COPY.replace("A[tx]", 'T.call_extern("float32", "unheard_of", A[tx])\n    T.frobnicate()')
    for at, text in enumerate([COPY, odd, COPY.replace("A[tx]", "A[tx] * 1")]):
        written(text, f"dumps/{at}_pass.py")
    page = show("check", "dumps")
    assert texts(page, "#stages .on-right .result") == ["skipped"] and texts(page, ".line") == []
    assert "Skipped 1_pass" in page.inner_text("#verdict")
    page.keyboard.press("ArrowRight")
    assert sides(page) == ["0_pass", "2_pass"]


def test_a_reference_is_not_shown_as_the_kernel(show):
    page = show("check", written(COPY), "--reference", written("def twice(A):\n    return 2 * A", "ref.py") + ":twice")
    assert sides(page) == ["input", "input"] and "the reference gives" in page.inner_text(".finding b")
    page.keyboard.press("ArrowLeft")
    assert texts(page, "#code") == ["irtool has no IR for reference."]


@pytest.mark.parametrize("width", [940, 400])
def test_verdicts_can_be_read_in_a_narrow_window(show, width):
    page = show("check", MISCOMPILE, size={"width": width, "height": 800})
    for selector in ("#verdict", "#stages .fault", ".finding button"):
        assert in_view(page.locator(selector)), selector
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.locator(".line.right").first.bounding_box()["width"] > 320


# Folders of dumps


def test_a_real_miscompile_opens_at_its_finding(show):
    page = show("check", MISCOMPILE)
    assert sides(page) == ["064_tl.InjectFenceProxy", "065_tl.ThreadSync"]
    assert texts(page, ".line.new") == ['T.tvm_storage_sync("shared.dyn")'] * 2
    assert all(map(in_view, page.locator(".label, #stages .fault, .timeline").all()))
    assert "CUDA" not in texts(page, "#right option")


def test_seventy_long_dumps(show):
    for at in range(70):
        text = long_kernel(300, changed=[280] * (at >= 50)).replace(
            "B[tx] + 7.5", f"B[tx] + {at // 10}.25 - {at // 10}"
        )
        written(text + "        B[tx + 1] = 0\n" * (at >= 50), f"dumps/{at:02}_pass.py")
    page = show("check", "dumps", "--trials", "1")
    assert sides(page) == ["49_pass", "50_pass"] and in_view(page.locator(".label"))
    assert texts(page, "#stages .name")[1:5] == ["00_pass", "⋯ 9 unchanged stages", "10_pass", "⋯ 9 unchanged stages"]
    page.locator("#stages .fold").first.click()
    assert texts(page, "#stages .name")[1:12] == [f"{at:02}_pass" for at in range(11)]
    assert page.locator(".line").count() < 100


# Pictures


def steps(page):
    """Return the steps of a race from the top down, each with the threads whose columns it covers."""
    lanes = {each.inner_text().split()[1]: each.bounding_box() for each in page.locator(".lane").all()}
    found = []
    for step in page.locator(".step, .between").all():
        box = step.bounding_box()
        own = [
            name for name, lane in lanes.items() if box["x"] < lane["x"] + lane["width"] / 2 < box["x"] + box["width"]
        ]
        found.append((box["y"], " ".join(own), step.text_content()))
    return [each[1:] for each in sorted(found)]


def test_a_race_is_drawn_with_its_iterations(show):
    assert steps(show("check", MISCOMPILE)) == [
        ("63 0", "block barrier (line 22)"),
        ("63", "writes it (line 24, k = 0)"),
        ("63 0", "no barrier or wait between them"),
        ("0", "reads it (line 24, k = 2)"),
    ]


def test_a_race_is_drawn_with_the_barriers_that_do_not_order_it(show):
    page = show("check", written(REVERSE.replace("    B[tx] =", '    T.tvm_storage_sync("warp")\n    B[tx] =')))
    assert steps(page) == [
        ("63", "writes it (line 5)"),
        ("0", "warp barrier (line 6)"),
        ("63", "warp barrier (line 6)"),
        ("0", "reads it (line 7)"),
    ]
    page.locator(".step.barrier").first.click()
    assert texts(page, ".selected.right") == ['T.tvm_storage_sync("warp")']


def test_a_race_is_drawn_with_its_waits(show):
    page = show("check", written(without(GEMM, "wait for the product")), "-p", "none", "--trials", "1")
    assert [(lanes, text.partition(" (")[0]) for lanes, text in steps(page)][2:] == [
        ("0", "starts the product"),
        ("0", "commits a group"),
        ("0", "signals phase 0 of empty[0]"),
        ("128", "passes empty[0] with 1 phase complete"),
        ("128", "signals phase 1 of full[0]"),
        ("128", "writes it"),
    ]


def test_a_long_timeline_keeps_its_ends(show):
    syncs = '    for k in range(50):\n        T.tvm_storage_sync("warp")\n'
    shown = [text for _, text in steps(show("check", written(REVERSE.replace("    B[tx] =", syncs + "    B[tx] ="))))]
    assert (shown[0], shown[8], *shown[-2:]) == (
        "writes it (line 5)",
        "⋯ 86 more",
        "warp barrier (line 7, k = 49)",
        "reads it (line 8)",
    )


def test_an_allreduce_is_drawn_by_group_and_warp(show):
    block = 'with T.sblock("B"):\n    vi, vk = T.axis.remap("SR", [i, k])\n    with T.init():\n        B[vi] = 0\n'
    body = nest([("i", 4, "threadIdx.y"), ("k", 24, "threadIdx.x")], block + "    B[vi] += A[vi, vk]")
    page = show("lower", written(kernel(body, A=(4, 24), B=(4,))))
    page.keyboard.press("t")
    cells = page.locator(".grid i").evaluate_all("all => all.map(i => [i.style.background, i.offsetTop])")
    for own, size in zip(zip(*cells, strict=True), (24, 32), strict=True):
        assert [list(dict.fromkeys(own)).index(each) for each in own] == [thread // size for thread in range(96)]
    page.locator(".grid i").nth(50).hover()
    assert page.inner_text("#tip") == "thread 50 (threadIdx 2, 2): group 2"


def test_an_allreduce_in_a_part_of_a_block_has_its_threads_real_numbers(show):
    page = show("lower", PIPELINE)
    page.keyboard.press("t")
    picture = page.locator("figure", has_text="Allreduce")
    assert texts(picture, "i") == [str(thread) for thread in range(64, 192)]
    assert texts(picture, ".row-name") == ["2", "3", "4", "5"]


def test_a_layout_has_axes_and_names_the_element_under_the_pointer(show):
    page = show("lower", PIPELINE)
    page.keyboard.press("t")
    picture = page.locator("figure", has_text="Layout of x")
    assert texts(picture, ".axes, .row-name") == ["i ↓ j →", "0", "1"]
    assert list(filter(None, texts(picture, ".tick"))) == [str(column) for column in range(0, 128, 16)]
    picture.locator("i").nth(128 + 37).hover()
    assert page.inner_text("#tip") == "x[1, 37]: thread 73, slot 5"  # it is (j // 4, i * 4 + j % 4), from thread 64
    assert picture.locator(".alike").count() == 8
