"""Takes the manual's picture of the HTML report: `picture.py OUT.png`. It needs Chromium, and the `browser` extra."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

SAMPLE = Path(__file__).parent.parent / "samples" / "dumps" / "missing_barrier"


def main(picture: str) -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        html = Path(folder) / "page.html"
        subprocess.run([sys.executable, "-m", "irtool", "check", SAMPLE, "--html", html], check=False)  # it has a race
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1500, "height": 660})
        page.goto(html.as_uri())
        page.screenshot(path=picture)


if __name__ == "__main__":
    main(sys.argv[1])
