"""Runs scripts in a report page, in headless Chromium."""

import json
import re
import subprocess
import urllib.parse
from pathlib import Path

WATCH = "<script>window.failures = []; onerror = (message) => failures.push(message)</script>"
HELPERS = """
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((found) => found.textContent);
const [names, text] = [() => texts(".row .name"), (selector) => texts(selector)[0]];
const search = (words) => Object.assign(all("#search")[0], {value: words}).oninput();
const clickAt = (selector, x, y) => {
  const box = all(selector)[0].getBoundingClientRect();
  const place = {clientX: box.x + x * box.width, clientY: box.y + y * box.height};
  all(selector)[0].dispatchEvent(new MouseEvent("click", place));
};
"""


def in_browser(page, script):
    """Runs `script` in the loaded page, and returns what it put in `seen`."""
    probe = f"""<script>{{ {HELPERS} const seen = {{}};
        try {{ {script} }} catch (error) {{ failures.push(String(error)) }}
        document.documentElement.innerHTML =
            "RESULT:" + encodeURIComponent(JSON.stringify([failures, seen])); }}</script>"""
    html = Path(page).read_text(encoding="utf-8").replace("<title>", WATCH + "<title>", 1)
    Path("probe.html").write_text(html + probe, encoding="utf-8")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    flags += ["--window-size=1300,800", f"--user-data-dir={Path('profile').resolve()}"]
    command = ["chromium", *flags, "--dump-dom", Path("probe.html").resolve().as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)
    failures, seen = json.loads(urllib.parse.unquote(re.search("RESULT:([^<]*)", done.stdout)[1]))
    assert failures == []
    return seen
