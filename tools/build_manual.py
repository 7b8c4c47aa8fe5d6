"""Build the manual and the API reference into site/, and fail on a broken link or anchor.

Zensical reads pages from one folder, so docs/ and the generated pages are put together in build/manual.
"""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import reference_pages

ROOT = Path(__file__).parents[1]
STAGE = ROOT / "build/manual"
SITE = ROOT / "site"

# Search runs in a worker, which a browser will not load from a file. Zensical links a polyfill on a CDN for that,
# unless it is given one with "iframe-worker" in its name. This one starts the worker from a copy of its source.
POLYFILL = "assets/iframe-worker-substitute.js"
POLYFILL_CODE = """if (location.protocol === "file:") window.Worker = class extends Worker {
  constructor() { super(URL.createObjectURL(new Blob([SOURCE], { type: "text/javascript" }))) }
}
"""


def stage() -> Path:
    """Gather the pages, and return the path of their settings."""
    shutil.copytree(ROOT / "docs", STAGE / "docs")
    reference_pages.write(STAGE / "docs")
    project = tomllib.loads((ROOT / "zensical.toml").read_text(encoding="utf-8"))["project"]
    (last_section,) = project["nav"][-1].values()
    last_section += reference_pages.navigation()
    project.setdefault("extra", {})["polyfills"] = [POLYFILL]
    settings = STAGE / "zensical.yml"
    settings.write_text(json.dumps(project), encoding="utf-8")  # JSON is YAML, and Python writes no TOML
    return settings


def write_polyfill(site: Path) -> None:
    (worker,) = site.glob("assets/javascripts/workers/search*.js")
    source = json.dumps(worker.read_text(encoding="utf-8"))
    (site / POLYFILL).write_text(POLYFILL_CODE.replace("SOURCE", source), encoding="utf-8")


def missing_files(site: Path) -> Iterator[str]:
    """Links to what the site lacks. Zensical checks only those to pages and images."""
    for page in sorted(site.rglob("*.html")):
        article = page.read_text(encoding="utf-8").partition("<article")[2].partition("</article>")[0]
        for link in re.findall(r'<a [^>]*href="(?!\w+:)([^"#?]+)', article):
            target = (page.parent / unquote(link)).resolve()
            if not (target.is_file() and target.is_relative_to(site.resolve())):
                yield f"{page.relative_to(site).with_suffix('.md')} links to {link}, which is not a file of the manual."


def main() -> None:
    shutil.rmtree(STAGE, ignore_errors=True)
    if subprocess.call([sys.executable, "-m", "zensical", "build", "--strict", "--config-file", stage()]):
        sys.exit("The manual was not built. The pages named above are in docs/, and those of api/ are docstrings.")
    if missing := list(missing_files(STAGE / "site")):
        sys.exit("\n".join(missing))
    write_polyfill(STAGE / "site")
    shutil.rmtree(SITE, ignore_errors=True)
    (STAGE / "site").rename(SITE)


if __name__ == "__main__":
    main()
