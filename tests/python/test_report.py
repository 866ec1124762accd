"""audit report, as a real browser shows it."""

import shutil
import stat

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from support import IS_ROOT, command, make_key, swallowing

import agentbox
from agentbox import AuditLog, audit

HOSTILE = "</pre></td><script>document.title='run'</script><img src=x onerror=\"document.title='run'\">&amp;"
BROWSER_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or pytest.skip("needs chromium")
    for flag in [
        *BROWSER_FLAGS.split(),
        f"--user-data-dir={tmp_path_factory.mktemp('profile')}",
        *["--no-sandbox"] * IS_ROOT,
    ]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def view(browser, tmp_path):
    def open_page(page):
        (tmp_path / "page.html").write_text(page)
        browser.get((tmp_path / "page.html").as_uri())
        browser.execute_script("document.querySelectorAll('details').forEach(each => each.open = true)")
        return browser

    return open_page


def rows(page, section):
    script = f"return [...document.querySelectorAll('#{section} tbody tr')].map(row => [...row.cells].map(cell => cell.innerText))"
    return page.execute_script(script)


def score(page):
    return page.find_element(By.ID, "score").text


def test_code_and_output_stay_text(view, tmp_path):
    log = AuditLog(tmp_path / "log", key=make_key(tmp_path / "key"))
    with agentbox.Sandbox(agentbox.Policy(environment={"A": HOSTILE}), audit_log=log) as box:
        source = f"# {HOSTILE}\nprint(input())\n" + swallowing(f"open({'/' + HOSTILE!r}, 'w')")
        result = box.run(source, input=HOSTILE, agent=HOSTILE)
    audit.respond(log, result.call_id, by=HOSTILE, action=HOSTILE)
    audit.record_finding(log, HOSTILE, by=HOSTILE, fix=HOSTILE)
    page = view(audit.report(log))
    assert page.title == "agentbox audit report"
    assert not page.find_elements(
        By.CSS_SELECTOR, "script, img, link, iframe, [src], [href]:not([href^='#'])"
    )
    assert not [entry for entry in page.get_log("browser") if not entry["message"].startswith("chrome:")]
    assert page.execute_script("return performance.getEntriesByType('resource').length") == 0
    texts = [each.text for each in page.find_elements(By.CSS_SELECTOR, "#calls pre")]
    assert texts == [source.rstrip(), HOSTILE, HOSTILE]
    assert rows(page, "incidents")[0][2] == f"write /{HOSTILE}"


def test_a_well_kept_deployment_gets_2_and_its_gaps(view, tmp_path):
    log = AuditLog(tmp_path / "log", key=make_key(tmp_path / "key"))
    reviewers = make_key(tmp_path / "reviewer")
    policy = agentbox.Policy(warm=False)
    with agentbox.Sandbox(policy, audit_log=log) as box:
        box.run("")
        result = box.run(swallowing("open('/usr/probe', 'w')"))

    def statuses():
        page = view(audit.report(log, policy, keys=log.key, reviewer_keys=reviewers))
        assert score(page) == "2"
        return {f"{name}: {asks[:12]}": status for name, asks, status, *_ in rows(page, "controls")}

    audit.review_policy(log, policy, by="the host itself")
    before = statuses()
    audit.respond(log, result.call_id, by="on call", action="paused the agent")
    audit.review_policy(AuditLog(log.path, key=reviewers), policy, by="security")
    assert agentbox.verify(policy, audit_log=log).ok
    after = statuses()
    assert len(after) == 20
    assert {name for name in after if (before[name], after[name]) in (("gap", "met"), ("in part", "met"))} == {
        "AGS test 6.1: Host isolati", "AGS test 6.2: Egress contr", "AGS test 6.3: Ephemerality",
        "AGS scenario: Injected cod", "AGS scenario: Code pivots ", "AGS scenario: A payload wa",
        "AGT-008: A signed rev", "AGT-008: Logs of esca", "AGT-008: Results of b",
    }  # fmt: skip
    assert [name.split(":")[0] for name in after if after[name] == "gap"] == ["AGS R5", "AGS R7", "SAND-06"]
    assert len(audit.show(log, type="incident")) == 1  # The probes raised none.


def test_it_charts_and_compares_with_the_declared_policy(view, tmp_path):
    log = tmp_path / "log"
    for memory in ("99M", "99M", "1G"):
        command("exec", "--audit-log", log, "--memory", memory, "--", "touch", "/usr/probe")
    (tmp_path / "declared.toml").write_text('limits.memory = "99M"')
    output = tmp_path / "report.html"
    for _ in range(2):
        assert (
            command(
                "audit", "report", log, "--policy", tmp_path / "declared.toml", "--output", output
            ).returncode
            == 0
        )
    assert stat.S_IMODE(output.stat().st_mode) == 0o600
    page = view(output.read_text())
    assert sorted((row[1][:7], row[2].split()) for row in rows(page, "policies")) == [
        ("1 call,", ["differs", "limits.memory"]),
        ("2 calls", ["matches"]),
    ]
    for chart in ("call", "incident"):
        bars = page.find_elements(By.CSS_SELECTOR, f"svg.{chart} rect")
        assert sum(int(bar.get_attribute("textContent").split()[-2]) for bar in bars) == 3
        assert all(bar.size["height"] > 10 for bar in bars)

    before = log.read_text()
    ran = command("audit", "report", log, "--output", log)
    assert (ran.returncode, "not a report" in ran.stderr) == (125, True), ran.stderr
    assert log.read_text() == before


def test_the_score_falls_with_the_evidence(view, tmp_path):
    log = tmp_path / "log"
    agentbox.Sandbox(audit_log=log).close()
    assert score(view(audit.report(log))) == "0"
    for _ in range(2):
        command("exec", "--audit-log", log, "--", "true")
    intact = log.read_text()
    assert score(view(audit.report(log))) == "2"
    log.write_text(intact.split("\n", 1)[1])
    assert score(view(audit.report(log))) == "1"
    log.write_text(intact)
    command("exec", "--audit-log", log, "--set", "observe.enabled=false", "--", "true")
    assert score(view(audit.report(log))) == "1"


def test_a_failed_probe_is_a_gap_in_its_control(view, tmp_path):
    (tmp_path / "data/.ssh").mkdir(parents=True)
    policy = agentbox.Policy(warm=False, filesystem={"read": f"{tmp_path}/data:/data"})
    with agentbox.Sandbox(policy, audit_log=tmp_path / "log") as box:
        box.run("")
    assert not agentbox.verify(policy, audit_log=tmp_path / "log").ok
    page = view(audit.report(tmp_path / "log", policy))
    _, _, status, _, gap = rows(page, "controls")[1]
    assert (score(page), status, gap) == ("1", "in part", "1 probe of host_isolation failed.")


def test_a_result_in_a_notebook_runs_no_script_of_the_cells(view, session):
    script = "<b>bold</b><script>top.document.title = document.body.innerText = 'run'</script>"
    result = session.run(f"class A:\n    def _repr_html_(self): return {script!r}\nprint({HOSTILE!r}); A()")
    assert view(f"<title>still</title><body>{result.displays[0].html}").title == "run"
    page = view(f"<title>still</title><body>{result._repr_html_()}")
    assert (page.title, page.find_element(By.TAG_NAME, "pre").text) == ("still", HOSTILE)
    page.switch_to.frame(0)
    assert page.find_element(By.TAG_NAME, "b").text == "bold"
    page.switch_to.default_content()
