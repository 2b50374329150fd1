"""Uses a report's page in a browser with no network, and prints what it saw as JSON.

The arguments are the page, the searches to make with `|` between them, and a file for a
screenshot. BROWSER=firefox uses Firefox in place of Chromium.
"""

import json
import os
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

QUIET_CHROMIUM = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]
QUIET_FIREFOX = {
    "app.normandy.enabled": False,
    "app.update.auto": False,
    "browser.newtabpage.enabled": False,
    "browser.region.update.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.downloads.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "toolkit.telemetry.enabled": False,
}
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
ROWS = """rows => rows.map(row =>
    Object.fromEntries([...row.cells].map(cell => [cell.dataset.name, cell.innerText])))"""
PANEL = """panel => ({
    when: panel.querySelector("h4").innerText,
    total: panel.querySelector(".total b").innerText,
    figures: Object.fromEntries([...panel.querySelectorAll(".figure")]
        .map(row => [row.firstChild.innerText, row.lastChild.innerText])),
})"""
# Text that is meant to end in an ellipsis is not counted as cut off.
READABILITY = """() => {
    const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    const seen = { smallest_text: Infinity, cut_off: [], broken_words: [] };
    for (let node; (node = walker.nextNode()); ) {
        const range = document.createRange();
        range.selectNodeContents(node);
        const [box, parent] = [range.getBoundingClientRect(), node.parentElement];
        if (!box.width || !node.data.trim()) continue;
        const pixels = parseFloat(getComputedStyle(parent).fontSize);
        const scale = parent.getScreenCTM?.().a ?? 1;
        seen.smallest_text = Math.min(seen.smallest_text, pixels * scale);
        if (parent.closest(".flame, .panel .source")) continue;
        if (box.left < 0 || box.right > innerWidth) seen.cut_off.push(node.data);
        const lines = range.getClientRects().length;
        if (lines > 2 && node.data.length / lines < 6) seen.broken_words.push(node.data);
    }
    return { ...seen, overflow: document.documentElement.scrollWidth - innerWidth };
}"""
COLOURS = """() => ({
    page: getComputedStyle(document.body).backgroundColor,
    keys: [...document.querySelectorAll("#timeline .panel .key i")]
        .map(own => getComputedStyle(own).backgroundColor),
    lines: [...document.querySelectorAll("#timeline .legend .level")]
        .map(own => getComputedStyle(own)).map(own => own.stroke + own.strokeDasharray),
})"""


def launch(playwright):
    def find(*names):
        return next(filter(None, map(shutil.which, names)), None) or sys.exit(f"no {names[0]}")

    if os.environ.get("BROWSER") == "firefox":
        return playwright.firefox.launch(
            channel="moz-firefox",
            executable_path=find("firefox-esr", "firefox"),
            firefox_user_prefs=QUIET_FIREFOX,
        ).new_page()
    path = find("chromium", "chromium-browser")
    browser = playwright.chromium.launch(executable_path=path, args=QUIET_CHROMIUM)
    return browser.new_page(offline=True)


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def rows(page, section):
    return page.locator(f"{section} tbody tr").evaluate_all(ROWS)


def panel(page, section="#timeline"):
    return page.locator(f"{section} .panel").first.evaluate(PANEL)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def click(page, section, name):
    page.locator(f"{section} button", has_text=name).first.click()


def tab_to(page, selector):
    for _ in range(80):
        press(page, "Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    sys.exit(f"Tab does not reach {selector}")


def go_back(page):
    back = "new Promise(done => { addEventListener('popstate', () => done()); history.back(); })"
    page.evaluate(back)


def zooms(page, state, prepare):
    """What is shown at first, after Enter, after Escape, after Enter again and after Back."""
    states = [state()]
    for undo in (lambda: press(page, "Escape"), lambda: go_back(page)):
        prepare()
        press(page, "Enter")
        states.append(state())
        undo()
        states.append(state())
    return states


def use_timeline(page):
    seen = {"marks": texts(page, "#timeline .plot :is(.strong, .alarm)"), "peak": panel(page)}
    seen["labels"] = texts(page, "#timeline .plot text")
    tab_to(page, "#timeline .plot")
    seen["keys"], seen["places"] = [], []
    for key in ("Home", "ArrowRight", "End", "p"):
        press(page, key)
        seen["places"].append(page.evaluate("document.activeElement.ariaValueNow"))
        seen["keys"].append(page.evaluate("document.activeElement.ariaValueText"))
    window = page.locator("#timeline .overview .window")
    seen["zooms"] = zooms(page, lambda: float(window.get_attribute("width")), lambda: None)

    plot = page.locator("#timeline .plot")
    plot.scroll_into_view_if_needed()
    box, peak = plot.bounding_box(), page.locator("#timeline .peak").bounding_box()
    height, peak_x = box["y"] + box["height"] / 2, peak["x"] + peak["width"] / 2
    page.mouse.move(box["x"] + 2, height)
    page.mouse.move(peak_x - 3, height)
    seen["near_peak"] = panel(page)
    press(page, "Shift+Home")
    seen["selected"] = panel(page)
    press(page, "Escape")
    if page.locator("#timeline .failure").count():
        failure = page.locator("#timeline .failure").first.bounding_box()
        page.mouse.move((peak_x + failure["x"]) / 2, height)
        seen["before_failure"] = panel(page)
    page.mouse.move(box["x"] + 2, height)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] - 2, height, steps=2)
    page.mouse.up()
    seen["dragged"] = panel(page)
    press(page, "Escape")
    return seen


def use_step(page):
    seen = {"tensors": rows(page, ".tensors"), "bands": page.locator("#step .band").count()}
    for name in texts(page, "#step .choice button"):
        click(page, "#step", name)
        seen[name] = panel(page, "#step")
    return seen


def use_flame_graph(page):
    click(page, "#stacks", "At the peak")
    frames = page.locator(".flame button")
    describe = "all => all.map(own => [own.title, own.className, parseFloat(own.style.width)])"
    seen = {"frames": frames.evaluate_all(describe)}
    name = next(title for title, _, width in seen["frames"] if width < 100)

    def walk_down():
        press(page, "Home")
        while page.evaluate("document.activeElement.style.width") == "100%":
            before = page.evaluate("document.activeElement.style.top")
            press(page, "ArrowDown")
            assert page.evaluate("document.activeElement.style.top") != before

    def width():
        return next(own[2] for own in frames.evaluate_all(describe) if own[0] == name)

    tab_to(page, ".flame button")
    seen["zooms"] = zooms(page, width, walk_down)
    return seen


def search(page, words):
    page.locator("#stacks [type=search]").fill(words)
    return {
        "frames": page.locator(".flame .found").evaluate_all("all => all.map(own => own.title)"),
        "status": page.inner_text(".matches"),
        "rows": rows(page, "#lines"),
    }


def tour(page, file, searches, screenshot):
    page.set_viewport_size({"width": 1240, "height": 900})
    page.goto(Path(file).resolve().as_uri())
    seen = {"milliseconds": page.evaluate(f"{PAINTED}.then(() => performance.now())")}
    page.screenshot(path=screenshot)
    seen["verdict"] = page.inner_text("#verdict")
    seen["marked"] = texts(page, ".finding[open] .marked")
    seen["strangers"] = page.locator("img, script").count() - 2
    seen["spaces"], seen["lines"] = rows(page, "#spaces"), rows(page, "#lines")
    seen["holes"] = page.locator(".strip .hole").count()
    seen["map"] = texts(page, "#holes :is(h3, .lengths b, .reading)")
    seen["timeline"] = use_timeline(page)
    seen["step"] = use_step(page)
    seen["flame"] = use_flame_graph(page)
    seen["searches"] = [search(page, words) for words in [*searches.split("|"), ""]]
    seen["themes"] = [page.evaluate(COLOURS)]
    click(page, "nav", "theme")
    seen["themes"].append(page.evaluate(COLOURS))
    page.set_viewport_size({"width": 480, "height": 900})
    page.wait_for_function("() => document.querySelector('.plot svg').clientWidth < 480")
    page.evaluate(PAINTED)
    seen["narrow"] = page.evaluate(READABILITY)
    return seen


def main():
    with sync_playwright() as playwright:
        page = launch(playwright)
        page.set_default_timeout(120_000)
        faults, requests = [], []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        seen = tour(page, *sys.argv[1:])
        others = [url for url in requests if url != page.url]
        print(json.dumps({**seen, "faults": faults, "requests": others}))


main()
