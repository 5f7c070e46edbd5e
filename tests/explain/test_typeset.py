"""LaTeX goes through pdflatex, and the page through Chromium."""

import html
import os
import re
import shutil
import subprocess

import pytest
from example_cases import EXAMPLES
from explained_models import NAMES, source_of
from outside_programs import program_path

from backpass.cli import main

AWKWARD = r"""# </code><script>document.title = "taken"</script> \end{document} {{ 7 * 7 }} */
input x: real[2]  # <img src=x onerror="document.title = 'taken'">
param w_: real[2] = 1
train _é__1 { minimize sum(w_ * x)^2 }
train second { minimize sum(w_ * x) }
"""
AWKWARD_NAME = r"<b>$100%_#&{\input x}^~ü字.nn"


def typeset(documents, folder):
    """Several as one, since pdflatex takes longer to start than to run."""
    preamble = documents[0].partition(r"\begin{document}")[0]
    bodies = [text.partition(r"\begin{document}")[2].removesuffix("\\end{document}\n") for text in documents]
    text = "\n".join([preamble, r"\begin{document}", *bodies, r"\end{document}"])
    (folder / "model.tex").write_text(text, encoding="ascii")
    command = [program_path("pdflatex"), "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "model.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    log = (folder / "model.log").read_text(errors="replace")
    assert (folder / "model.pdf").exists() and "Missing character" not in log and "mktex" not in done.stderr
    return log


@pytest.mark.parametrize(
    "names",
    [["mlp", "rbm", "slices", "clashing_names"], pytest.param(NAMES, marks=pytest.mark.slow)],
    ids=["few", "all"],
)
def test_latex_compiles_and_fits_the_page(names, build_reference, tmp_path):
    models = [build_reference(source, consts=consts) for source, consts in map(source_of, names)]
    models.append(build_reference(AWKWARD, filename=AWKWARD_NAME))
    assert "Overfull" not in typeset([model.explain("latex") for model in models], tmp_path)


def test_latex_has_column_vectors_and_derivatives(build_reference):
    def formulas(name):
        text = build_reference(source_of(name)[0]).explain("latex")
        return re.sub(r"\\text(it|rm)|\\;|[{}\s]", "", text)

    assert r"\frac\partialloss\partialW_3=\frac\partialloss\partiala_3h_2^\top" in formulas("mlp")
    assert r"p(v=1\midh)=\sigma(W^\toph+a)" in formulas("rbm") and r"h^\topWv" in formulas("rbm")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = program_path("chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    for flag in [
        *flags.split(),
        "disable-sync",
        "window-size=1500,900",
        f"user-data-dir={tmp_path_factory.mktemp('b')}",
    ]:
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root with it
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SE_OFFLINE", "true")
        patch.setenv("SE_AVOID_STATS", "true")
        with webdriver.Chrome(options, webdriver.ChromeService(program_path("chromedriver"))) as driver:
            yield driver


@pytest.fixture
def show(browser, tmp_path):
    def show(page):
        (tmp_path / "page.html").write_text(page, encoding="utf-8")
        browser.get((tmp_path / "page.html").as_uri())
        return browser

    yield show
    assert browser.get_log("browser") == []


def find(browser, selector):
    return browser.find_element("css selector", selector)


def lit(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((part) => part.dataset.name ?? part.textContent)"
    return browser.execute_script(script, selector)


def test_choosing_one_part_lights_up_the_rest(show, tmp_path):
    assert main(["explain", str(EXAMPLES / "mlp.nn"), "--device", "numpy", "-o", str(tmp_path / "mlp.html")]) == 0
    browser = show((tmp_path / "mlp.html").read_text(encoding="utf-8"))
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert "235,146" in find(browser, "#parameters h2").text and lit(browser, ".lit") == []

    find(browser, "#source .line:nth-child(20)").click()
    assert set(lit(browser, "#equations .lit")) == set(lit(browser, "#graph .lit")) == {"a3", "d_b3", "d_W3", "d_h2"}
    assert 0 < len(lit(browser, ".phase.lit")) < len(lit(browser, ".phase"))
    assert any("a3 = b3 + W3 @ h2" in code for code in lit(browser, "pre.lit"))
    colours = [
        find(browser, f"#source .line:nth-child({n})").value_of_css_property("background-color") for n in (1, 20)
    ]
    assert colours[0] != colours[1]

    find(browser, "#graph [data-name=W2]").click()
    assert lit(browser, "#parameters .lit th") == ["W2"] and lit(browser, "#equations .lit") == ["d_W2"]

    find(browser, "#equations [data-name=d_a1]").send_keys("\ue007")  # Enter
    assert lit(browser, "#source .lit code") == ["h1 = relu(a1)"]
    find(browser, ".phase").click()
    assert "h0 = x / 255" in lit(browser, "#source .lit code")
    find(browser, "body").send_keys("\ue00c")  # Escape
    assert lit(browser, ".lit") == []


def test_a_notebook_shows_the_page_and_users_text_stays_text(show, build_reference):
    browser = show('<meta charset="utf-8">' + build_reference(AWKWARD, filename=AWKWARD_NAME)._repr_html_())
    browser.switch_to.frame(find(browser, "iframe"))
    assert find(browser, "h1").text == browser.execute_script("return document.title") == AWKWARD_NAME
    assert lit(browser, "#source code") == AWKWARD.splitlines()
    find(browser, "#source .line:nth-child(3)").click()
    assert lit(browser, "#parameters .lit th") == ["w_"]
    browser.switch_to.default_content()


def test_a_model_with_open_sizes_shows_its_source(build_reference):
    view = build_reference("input x: real[n]  # <b>\noutput y = sum(x)")._repr_html_()
    assert "<b>" not in view and "input x: real[n]  # <b>" in html.unescape(re.sub("<.*?>", "", view))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dbn", "word2vec", "oscillator", "xor", "naive_bayes", "batch_norm"])
def test_no_boxes_overlap_and_every_equation_has_a_line(name, show, build_reference):
    source, consts = source_of(name)
    browser = show(build_reference(source, consts=consts).explain("html"))
    assert lit(browser, ".equation:not([data-lines])") == []
    script = "return [...document.querySelectorAll('.box')].map((box) => box.getBoundingClientRect().toJSON())"
    boxes = sorted((round(box["top"]), box["left"], box["right"]) for box in browser.execute_script(script))
    assert boxes and all(a[0] != b[0] or a[2] <= b[1] for a, b in zip(boxes, boxes[1:], strict=False))


def test_the_command(tmp_path, capsys):
    model = shutil.copy(EXAMPLES / "naive_bayes.nn", tmp_path)
    assert main(["explain", model]) == 1 and "--set n=" in capsys.readouterr().err
    command = ["explain", model, "--set", "n=3", "--set", "k=2"]
    assert main(command) == 0 and "= data_mean(onehot(y))" in capsys.readouterr().out
    assert main([*command, "-o", str(tmp_path / "m.tex")]) == 0
    assert main([*command, "--format", "latex"]) == 0
    assert (tmp_path / "m.tex").read_text() == capsys.readouterr().out
    assert main([*command, "-o", str(tmp_path / "m.pdf")]) == 1 and "give --format" in capsys.readouterr().err
    assert main([*command, "-o", model]) == 1 and "one of this command's inputs" in capsys.readouterr().err
