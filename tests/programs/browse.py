"""Uses a report's page in Chromium with no network, and prints what it saw as JSON.

The arguments are the page, the words to search for, and a file for a screenshot.
"""

import json
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

file, words, screenshot = sys.argv[1:]
with sync_playwright() as playwright:
    path = shutil.which("chromium") or shutil.which("chromium-browser") or sys.exit("no chromium")
    browser = playwright.chromium.launch(executable_path=path)
    page = browser.new_page(viewport={"width": 1160, "height": 900}, offline=True)
    faults, requests = [], []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path(file).resolve().as_uri())
    painted = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
    seen = {"milliseconds": page.evaluate(f"{painted}.then(() => performance.now())")}
    page.screenshot(path=screenshot, full_page=True)
    seen["text"] = page.inner_text("body")
    seen["holes"] = page.locator(".strip .hole").count()
    seen["strangers"] = page.locator("img, script").count() - 2

    chart = page.locator(".chart").first
    box = chart.bounding_box()
    chart.hover(position={"x": box["width"] - 2, "y": box["height"] / 2})
    seen["last_reading"] = page.inner_text("#timelines .reading")
    frames = page.locator("#peak .flame div")
    seen["kinds"] = frames.evaluate_all("all => [...new Set(all.map(own => own.className))]")
    widest = "all => Math.max(...all.map(own => parseFloat(own.style.width)))"
    users = page.locator("#peak .flame .user")
    seen["zoom"] = [users.evaluate_all(widest)]
    users.first.dispatch_event("click")
    seen["zoom"].append(users.evaluate_all(widest))
    seen["rows"] = page.locator("tbody tr").count()
    page.fill("input", words)
    seen["found"] = page.locator("tbody tr").all_inner_texts()
    print(json.dumps({**seen, "faults": faults, "requests": len(requests)}))
