"""The settings page, in Chromium."""

import json
import re
import shutil

import pytest

from emulation import environment
from page import SLOW_LAYERS, serving
from tuning import LAYER, PRODUCT

pytestmark = pytest.mark.full

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def playwright():
    from playwright import sync_api  # Only the full tests install it.

    sync_api.expect.set_options(timeout=120_000)
    return sync_api


@pytest.fixture(scope="module")
def browser(playwright):
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def expect(playwright):
    return playwright.expect


@pytest.fixture
def page(browser, user):
    """On a machine with a GPU, whose environment overrides two settings."""
    emulated = {name: environment("gfx1201")[name] for name in ("EMULATED_GPU", "LD_LIBRARY_PATH")}
    env = user.env | emulated | {"TILEWAVE_SYSTEM_DB_PATH": MARKUP, "MIOPEN_DEBUG_CONV_FFT": "0"}
    del env["TILEWAVE_DEVICE"]
    troubles = []
    with serving(env, "--seconds=300") as server:
        opened = browser.new_page(permissions=["clipboard-read", "clipboard-write"])
        opened.on("pageerror", lambda error: troubles.append(error))
        opened.on("console", lambda line: line.type == "error" and troubles.append(line.text))
        opened.on(
            "request", lambda asked: asked.url.startswith(server.url) or troubles.append(asked.url)
        )
        opened.goto(server.url)
        opened.locator("#family-winograd").wait_for()
        yield opened
        assert opened.locator("img").count() == 1  # The logo, and none from a user's text.
        opened.close()
    assert troubles == []


def press(page, name):
    page.get_by_role("button", name=name).click()


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()


def stored(user):
    return {
        s["name"]: s["value"]
        for s in user("config", "list", "--json").records
        if s["source"] == "config"
    }


def test_each_setting_has_its_control_and_marks(page, user, expect):
    roles = {"switch": "switch", "choice": "combobox", "name": "combobox"}
    for setting in user("config", "list", "--json").records:
        expect(
            page.get_by_role(
                roles.get(setting["type"], "textbox"), name=setting["name"], exact=True
            )
        ).to_be_visible()
        expect(page.locator(f"#row-{setting['name']}")).to_contain_text(setting["help"])
    expect(page.locator("#row-system_db_path")).to_contain_text(
        f"overridden: {MARKUP}, from environment"
    )
    families = page.locator(".family")
    expect(families.filter(has_text="winograd")).to_contain_text("f32f16bf16runs on gpu:0")
    expect(families.filter(has_text="few_rows")).to_contain_text("not on gpu:0")
    expect(families.filter(has_text="fft")).to_contain_text("off by override")
    page.get_by_label("device", exact=True).select_option("cpu")
    expect(families.filter(has_text="few_rows")).to_contain_text("runs on cpu")
    expect(page.locator("#row-self_check")).to_have_class(re.compile("inert"))
    expect(page.locator("#row-device")).to_contain_text("needs a restart")


def test_edits_profiles_and_resets_reach_the_file_only_when_applied(page, user, expect):
    def apply():
        press(page, "Apply")
        expect(page.locator("#settings-status")).to_have_text("Saved.")
        return stored(user)

    page.get_by_label("threads", exact=True).fill(MARKUP)
    expect(page.locator("#row-threads .fault")).to_contain_text(MARKUP)
    expect(page.locator("#apply")).to_be_disabled()
    page.get_by_label("threads", exact=True).fill("3")
    page.locator("#family-winograd").uncheck()
    press(page, "Reproducible")
    expect(page.locator("#row-find_mode")).to_contain_text("no effect: deterministic is on")
    assert stored(user) == {}
    own = {"threads": "3", "disable": "winograd"}
    assert apply() == own | {"deterministic": "on", "allow_tf32": "off"}
    press(page, "Tuned")
    assert apply() == own | {"find_mode": "hybrid", "max_workspace": str(1 << 30)}
    press(page, "Low memory")
    press(page, "Discard")
    expect(page.get_by_role("button", name="Tuned")).to_have_attribute("aria-pressed", "true")
    press(page, "Default")
    press(page, "Reset threads")
    assert apply() == {"disable": "winograd"}
    press(page, "Reset all")
    assert apply() == {}


def test_it_works_by_keyboard_alone(page, user, expect):
    def tab_to(id):
        for _ in range(100):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.id") == id:
                return
        pytest.fail(f"the keyboard does not reach {id}")

    page.keyboard.press("Tab")
    for key, name in (
        ("ArrowRight", "ROCm variables"),
        ("End", "Doctor"),
        ("ArrowRight", "Settings"),
    ):
        page.keyboard.press(key)
        expect(page.get_by_role("tabpanel", name=name)).to_be_visible()
    tab_to("control-deterministic")
    page.keyboard.press("Space")
    tab_to("control-tune_seconds")
    page.keyboard.type("25")
    expect(page.locator("#settings-status")).to_have_text("2 changes to apply.")
    tab_to("apply")
    page.keyboard.press("Enter")
    expect(page.locator("#settings-status")).to_have_text("Saved.")
    expect(page.locator("#reset-all")).to_be_focused()
    assert stored(user) == {"deterministic": "on", "tune_seconds": "25"}


def luminance(colour):
    red, green, blue = (
        ((int(n) / 255 + 0.055) / 1.055) ** 2.4 for n in re.findall(r"\d+", colour)[:3]
    )
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_is_legible_in_both_schemes_and_fits_a_narrow_window(page, scheme):
    page.emulate_media(color_scheme=scheme)
    pairs = page.locator(".help, .name, .tag, button").evaluate_all("""(all) => all.map((node) => {
        const behind = (each) => {
            const own = getComputedStyle(each).backgroundColor;
            return own === "rgba(0, 0, 0, 0)" ? behind(each.parentElement) : own;
        };
        return [getComputedStyle(node).color, behind(node)];
    })""")
    for pair in pairs:
        darker, lighter = sorted(map(luminance, pair))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, pair
    assert (luminance(pairs[0][1]) < 0.5) == (scheme == "dark")
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_variables_give_warnings_and_a_script(page, expect):
    open_tab(page, "ROCm variables")
    page.get_by_label("MIOPEN_DEBUG_CONV_DIRECT", exact=True).select_option("0")
    page.get_by_label("MIOPEN_USER_DB_PATH", exact=True).fill(f"{MARKUP}'")
    expect(page.locator("#variables-findings")).to_contain_text("No suitable algorithm")
    expect(page.locator("#row-MIOPEN_DEBUG_CONV_DIRECT_OCL_FWD")).to_have_class(re.compile("inert"))
    page.get_by_label("Script for").select_option("powershell")
    expect(page.locator("#script")).to_contain_text(f"$env:MIOPEN_USER_DB_PATH = '{MARKUP}'''")
    press(page, "Copy")
    expect(page.locator("#script-status")).to_have_text("Copied.")
    assert "$env:MIOPEN_DEBUG_CONV_FFT = '0'" in page.evaluate("navigator.clipboard.readText()")


def test_tuning_draws_the_candidates_and_can_be_cancelled(page, user, expect):
    user("config", "set", "device", "cpu")
    open_tab(page, "Tune")
    page.get_by_label("Problem lines").fill(f"{LAYER}\nmatmul m={MARKUP.replace(' ', '/')}")
    page.locator("#tune").click()
    expect(page.locator("#tuning-messages")).to_contain_text("line 2")
    (record,) = user.records()
    expect(page.locator(".chart .chosen")).to_contain_text(record["solver"])
    lengths = [bar.bounding_box()["width"] for bar in page.locator(".chart .length").all()]
    assert lengths == sorted(lengths)
    assert 0 < lengths[0] < lengths[-1]

    page.get_by_label("Problem lines").fill(f"{PRODUCT}\n{SLOW_LAYERS}")
    page.locator("#tune").click()
    expect(page.locator("#tuning-status")).to_contain_text("of 401: conv")
    page.reload()
    expect(page.locator("#charts")).to_contain_text(PRODUCT)
    press(page, "Cancel")
    expect(page.locator("#tuning-status")).to_contain_text("Cancelled after")


def test_the_database_is_browsed_and_cleared(page, user, expect):
    record = user.plant(PRODUCT, "cpu_tiled", configuration=MARKUP)
    user(
        "db",
        "import",
        "-",
        stdin=json.dumps(record | {"problem": LAYER, "solver": "gone"}).encode(),
    )
    open_tab(page, "Database")
    expect(page.locator("#records")).to_contain_text(MARKUP)
    page.get_by_label("Search the records").fill("conv")
    expect(page.locator("#database-status")).to_have_text("1 of 2 records.")
    press(page, "Clear stale")
    expect(page.locator("#database-status")).to_contain_text("Deleted 1.")
    press(page, "Clear all")
    page.keyboard.press("Escape")
    assert len(user.records()) == 1
    press(page, "Clear all")
    press(page, "Delete")
    expect(page.locator("#database-status")).to_have_text("Deleted 1. 0 records.")


def test_the_doctors_report_is_shown(page, expect):
    open_tab(page, "Doctor")
    press(page, "Run the doctor")
    expect(page.locator("#doctor-status")).to_have_text("No check failed.")
    expect(page.get_by_role("table", name="GPUs")).to_contain_text("gfx1201")
    expect(page.get_by_role("table", name="Environment")).to_contain_text(MARKUP)
    press(page, "Copy as Markdown")
    expect(page.locator("#doctor-status")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()").startswith("# Tilewave doctor")
