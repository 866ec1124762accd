"""What Result.for_model tells a model."""

import dataclasses
import io
import random
import re
import time

import pytest
from PIL import Image

import agentbox

INTERACTIVE = "[interactive HTML: its script was not run, so there is no picture]"


@pytest.fixture(scope="module")
def notebook():
    with agentbox.Sandbox(agentbox.Policy(preset="large")) as box, box.session() as session:
        session.run("import pandas as pd; pd.set_option('display.max_columns', 200)").check()
        yield session


@pytest.fixture(scope="module")
def result_with(box):
    """Makes a successful result with these fields. A display is a dict."""
    empty = box.run("")

    def make(*displays, **fields):
        encoded = [
            {kind: form.encode() if isinstance(form, str) else form for kind, form in display.items()}
            for display in displays
        ]
        return dataclasses.replace(empty, displays=list(map(agentbox.Display, encoded)), **fields)

    return make


def test_displays_come_in_order_and_the_value_once(notebook):
    step = "print('first'); display(pd.DataFrame({'a': [4242]}), 'second'); pd.DataFrame({'b': [777]})"
    assert notebook.run(step).for_model() == "first\n      a\n0  4242\n'second'\nvalue:\n     b\n0  777"
    assert notebook.run("display('a'); display('b'); 'a'").for_model() == "'a'\n'b'\nvalue: 'a'"


@pytest.mark.parametrize(
    ("thing", "expected"),
    [
        (
            "HTML('<style>p {color: red}</style><p>A &lt; <b>B</b></p><script>x()</script>C')",
            f"{INTERACTIVE}\nA < B\nC",
        ),
        ("Markdown('# Title')", "# Title"),
        ("Latex('$x^2$')", "$x^2$"),
        ("JSON({'a': 1})", '{"a": 1}'),
        ("pd.DataFrame({'a': [1], 'b': ['x']}).style.highlight_max()", "| a | b\n0 | 1 | x"),
        (
            """SVG('<svg width="30" height="20"><text>in</text><text>out</text></svg>')""",
            "[image/svg+xml, 30x20: in, out]",
        ),
    ],
)
def test_a_placeholder_gives_way_to_the_content(notebook, thing, expected):
    notebook.run("from IPython.display import HTML, JSON, SVG, Latex, Markdown").check()
    assert notebook.run(f"display({thing})").for_model() == expected
    assert notebook.run(thing).for_model().removeprefix("value:")[1:] == expected


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<a title='a > b' href=x>link</a> 1 < 2", "link 1 < 2"),
        ("<!-- <p>no</p> --><ul><li>a<li>b</ul>", "- a\n- b"),
        ("<pre>a\n  b</pre>c\n  d", "a\n  b\nc d"),
        ("&#233;&#x20AC;&#x1F600; &unknown; &#27;[31mred", "é€😀 &unknown; red"),
        ("<SCRIPT>'</p>'</SCRIPT><img src='data:,AAAA' alt='a cat'>", "[image: a cat]"),
        ("<script>draw()</script>", INTERACTIVE),
        ("<table><tr><td>a<br>b<td><p>c</p></table><p>d</p>e", "a b | c\nd\ne"),
        (
            "<tr><td>a<td rowspan=2 colspan=2>b<td>c<tr><td>d<td>e<tr><td>f<td>g",
            "a | b | | c\nd | | | e\nf | g",
        ),
        ("<table><tr><td rowspan='9'>a</table><table><tr><td>b<td>c</table>", "a\nb | c"),
    ],
)
def test_html_is_read_for_its_words(result_with, html, expected):
    assert result_with({"text/html": html}).for_model() == expected


def test_merged_cells_give_no_more_text_than_their_html(result_with):
    html = "<tr><td colspan=1000000>a<td>b"
    assert len(result_with({"text/html": html}).for_model(10**7)) <= len(html)


def test_numbers_stay_under_their_headings_beside_merged_cells(notebook):
    notebook.run(
        "sales = pd.DataFrame({'year': [1, 1], 'shop': [7, 8], 'a': [10, 20], 'b': [30, 40]})"
    ).check()
    by_rows = notebook.run("sales.groupby(['year', 'shop']).sum().style").for_model()
    assert by_rows == "value:\n| | a | b\nyear | shop | |\n1 | 7 | 10 | 30\n| 8 | 20 | 40"
    by_columns = notebook.run("sales.groupby('year')[['a', 'b']].agg(['min', 'max']).style").for_model()
    assert by_columns.startswith("value:\n| a | | b\n| min | max | min | max\n")


@pytest.mark.parametrize("figure", ["", "import matplotlib.pyplot as plt; plt.plot([1]); "])
def test_an_earlier_display_with_the_same_text_is_not_taken_for_the_value(notebook, figure):
    notebook.run("""
class Page:
    def __init__(self, html): self.html = html
    def __repr__(self): return '<Page object>'
    def _repr_html_(self): return self.html
""").check()
    text = notebook.run(f"{figure}display(Page('first')); print('second'); Page(None)").for_model()
    assert text.startswith("first\nsecond\n") and text.endswith("value: <Page object>")


def test_a_traceback_that_is_cut_keeps_the_steps_own_line(notebook):
    result = notebook.run("table = pd.DataFrame({'a': [1]})\ntable.loc[:, 'missing']")
    text = result.for_model()
    assert len(result.error.traceback) > 2000 and "a library's frames left out" in text
    assert "line 2, in <module>\n    table.loc[:, 'missing']" in text and text.endswith("KeyError: 'missing'")
    assert result.for_model(99999) == result.error.traceback.strip()


@pytest.mark.parametrize("kind", ["png", "jpeg", "gif"])
def test_an_image_is_one_line(result_with, kind):
    Image.new("RGB", (300, 20)).save(file := io.BytesIO(), kind)
    display = {f"image/{kind}": file.getvalue(), "text/plain": "<Figure>"}
    assert result_with(display).for_model() == f"[image/{kind}, 300x20: <Figure>]"


def test_a_plotly_figures_data_is_never_shown(result_with):
    figure = {"application/vnd.plotly.v1+json": '{"data": [4242]}'}
    whole_repr = "Figure({\n    'data': [4242]\n})"
    result = result_with(
        figure, figure | {"text/plain": "Sales"}, figure | {"text/plain": whole_repr}, value=whole_repr
    )
    assert result.for_model() == "[plotly figure]\n[plotly figure: Sales]\nvalue: [plotly figure]"
    assert result_with(figure, value=whole_repr).for_model() == "value: [plotly figure]"


def test_a_table_is_whole_while_it_fits_and_is_then_cut_between_lines(notebook):
    result = notebook.run("pd.DataFrame({f'colonne_é_{n}': ['é', 'è'] for n in range(60)})")
    whole = f"value:\n{result.value}"
    assert "colonne_é_30" in whole and result.for_model(len(whole)) == whole
    head, tail = re.split(r"\n\[... \d+ characters left out ...\]\n", result.for_model(len(whole) // 2))
    assert whole.startswith(f"{head}\n\n") and whole.endswith(f"\n\n{tail}")


def test_many_displays_leave_room_for_the_error_and_the_value(notebook):
    many = "for n in range(3000): display(f'display {n}')\n"
    result = notebook.run(many + "print('x' * 9999); {}['missing']")
    text = result.for_model()
    assert result.error.traceback.strip() in text
    assert re.search(r"'display 0'\n.*\n\[... \d+ more left out ...\]\n.*'display 2999'", text, re.DOTALL)
    assert all(len(result.for_model(most)) <= most for most in range(0, 3000, 37))
    assert notebook.run(many + "42").for_model().endswith("\nvalue: 42")


def test_files_are_named(session):
    step = "mkdir -p .cache a/b; touch .cache/c a/b/deep $'new\\nline' z{1..4}"
    assert (
        session.shell(step).for_model() == r"New or changed files: new\x0aline, z1, z2, z3, z4, and 2 more."
    )
    assert session.shell("echo >z1; rm z2").for_model() == "New or changed files: z1.\nDeleted files: z2."
    assert (
        session.shell("truncate -s 70M big").for_model() == "New or changed files: big (too large to return)."
    )


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("".join(f"\r{n}%" for n in range(101)) + "\ndone\n", "100%\ndone"),
        ("a\r\nb\r\n", "a\nb"),
        ("kept\n\r10%\r   \r", "kept"),
        ("\x1b[1;31mred\x1b[0m \x1b]8;;http://a\x1b\\link\x1b]8;;\a\x1b(B", "red link"),
        ("\router 1\n\rinner 1\x1b[A\n\rinner 2\x1b[A\router 2\n", "outer 2\ninner 2"),
        ("wait é\b-\b\b\0", r"wait\x00"),
    ],
)
def test_output_reads_as_on_a_terminal(result_with, written, expected):
    assert result_with(stdout_bytes=written.encode()).for_model() == expected


def test_a_timeout_is_named_once_with_the_steps_own_value(session):
    text = session.run("import time\ntime.sleep(20)", timeout=0.3).for_model()
    assert text.endswith(
        "(interrupted here by the limit)\nStopped at a limit: limits.timeout. The program ran out of time "
        "(the limit is 300ms); look for an endless loop or wait, or split the work."
    )
    assert "time.sleep(20)" in text and "KeyboardInterrupt" not in text and text.count("limits.") == 1
    assert session.run("raise KeyboardInterrupt").for_model().endswith("\nKeyboardInterrupt")


@pytest.mark.parametrize(
    ("key", "value", "source"),
    [
        ("cpu_time", "200ms", "while True: pass"),
        ("memory", "64MiB", "kept = [b'x' * (1 << 20) for _ in range(300)]"),
        ("disk", "1MiB", "open('/tmp/big', 'wb').write(bytes(2 << 20))"),
        ("open_files", "40", "kept = [open('/dev/null') for _ in range(99)]"),
        ("output", "1KiB", "print('x' * 9999)"),
    ],
)
def test_a_limit_is_named_once_with_its_value(key, value, source):
    with agentbox.Sandbox(agentbox.Policy(limits={key: value})) as box:
        text = box.run(source).for_model()
    assert text.count("limits.") == 1 and "refused" not in text
    assert re.search(rf"a limit: limits\.{key}\. .* \(the limit is {value}\); \w", text), text


def test_a_value_or_display_that_was_cut_is_explained():
    with agentbox.Sandbox(agentbox.Policy(limits={"output": "1KiB"})) as box, box.session() as session:
        assert (
            "limits.output. The output was cut (the limit is 1KiB)" in session.run("'x' * 9999").for_model()
        )
        assert "a step may show 32MiB" in session.run("display('x' * (33 << 20))").for_model()


def test_a_limit_has_the_value_that_held():
    with agentbox.Sandbox() as box:
        box.register_tool(agentbox.Manifest("brief", programs="*", limits={"timeout": "200ms"}))
        assert "(the limit is 200ms)" in box.exec(["sleep", "20"], tool="brief", timeout=30).for_model()
        assert (
            "(the limit is 1ms)" in box.run("int main() {}", language="c", compile_timeout=0.001).for_model()
        )
    with (
        agentbox.Sandbox(agentbox.Policy(limits={"session_lifetime": "1s"})) as box,
        box.session() as session,
    ):
        text = session.exec(["sleep", "20"]).for_model()
    assert text.startswith("Stopped at a limit: limits.session_lifetime.") and "(the limit is 1s)" in text


@pytest.mark.cgroups
def test_a_tenants_quota_is_named_with_its_value():
    with agentbox.Sandbox(agentbox.Policy(tenants={"*": {"memory": "64MiB", "cpus": None}})) as box:
        text = box.run("kept = [b'x' * (1 << 20) for _ in range(300)]", tenant="acme").for_model()
    assert text.startswith("Stopped at a limit: tenants.memory.") and "(the limit is 64MiB)" in text


@pytest.mark.parametrize(
    "piece",
    [
        b"<",
        b"<a b='",
        b"<style></",
        b"<img alt= ",
        b"&#",
        b"\x1b[",
        b"\x1b]",
        b"\x1b[A\n",
        b"\xff",
        b" <p>",
        b"<tr><td rowspan=999999999 colspan=2><td>",
        b'  File "/lib/python"\n',
    ],
)
def test_hostile_bytes_take_no_more_than_linear_time(result_with, piece):
    """Quadratic work on this much would take minutes."""
    flood = piece * ((1 << 20) // len(piece))
    forms = [{kind: flood} for kind in ("text/plain", "text/html", "image/svg+xml")]
    started = time.process_time()
    text = result_with(
        *forms, {"image/jpeg": b"\xff\xd8" + flood}, stdout_bytes=flood, stderr_bytes=flood
    ).for_model()
    assert len(text) <= 2000 and time.process_time() - started < 10


def test_any_bytes_give_text_that_fits(result_with):
    pieces = [
        b"<svg ",
        b"<pre>",
        b"<td>",
        b"</",
        b">",
        b"width=",
        b"'",
        b"&#x",
        b"D800;",
        b"\x1b",
        b"[",
        b"A",
    ]
    pieces += [
        b"\n",
        b"\r",
        b"\b",
        b"\xff\xd8",
        b"\xff\xc0",
        b"\x89PNG\r\n\x1a\n",
        b"GIF8",
        "é".encode(),
        b"x" * 99,
    ]
    kinds = ["text/plain", "text/html", "image/png", "image/svg+xml", "application/json"]
    chance = random.Random(0)

    def noise():
        return b"".join(chance.choices(pieces, k=chance.randrange(30)))

    for _ in range(2000):
        displays = [{kind: noise() for kind in chance.sample(kinds, 2)} for _ in range(chance.randrange(5))]
        result = result_with(*displays, stdout_bytes=noise(), stderr_bytes=noise())
        most, whole = chance.randrange(1200), result.for_model(1 << 30)
        assert len(result.for_model(most)) <= most and result.for_model(len(whole)) == whole
        assert not re.search("[\0-\b\v-\x1f]", whole)
