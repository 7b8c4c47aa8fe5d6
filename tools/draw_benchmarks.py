"""Draw the manual's chart from the JSON that benchmarks/run.py and benchmarks/language_model.py write."""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import matplotlib as mpl
from matplotlib.figure import Figure

# The background is transparent, and these stand out from a white page and from a dark one.
INK, AHEAD, BEHIND = "#768390", "#2f81f7", "#d9730d"
MODEL_SUITES = {"compiled": "Compiled, against PyTorch at its best", "eager": "Eager, against eager PyTorch"}
OPS, LANGUAGE = "Other suites, against PyTorch (geometric means)", "Language models, against llama.cpp"


class Bar(NamedTuple):
    group: str
    name: str
    ratio: float
    limit: dict[str, Any] | None = None

    @property
    def label(self) -> str:
        if self.limit is None:
            return f"{self.ratio:.2f}×"
        return f"{self.ratio:.2f}×   {self.limit['share']:.0%} of peak {self.limit['unit']}"


def bars_in(results: dict[str, Any]) -> list[Bar]:
    """One for each figure that has a peer's beside it."""
    bars = []
    for suite, rows in results.get("suites", {}).items():
        compared = {name: row for name, row in rows.items() if row["ratio"]}
        if suite in MODEL_SUITES:
            bars += [Bar(MODEL_SUITES[suite], name, row["ratio"], row["limit"]) for name, row in compared.items()]
        elif compared and suite != "import":
            bars.append(Bar(OPS, suite, geometric_mean(row["ratio"] for row in compared.values())))
        if suite == "compiled" and "eager" not in results["suites"]:
            times = {name: row["seconds"] for name, row in compared.items()}
            bars += [Bar(MODEL_SUITES["eager"], name, x["PyTorch"] / x["Lamina"]) for name, x in times.items()]
    if "llama.cpp" in (figures := results.get("figures", {})):
        for phase, limit in results["limits"].items():
            ours, theirs = (figures[side][f"{phase}, tokens a second"] for side in ("Lamina", "llama.cpp"))
            bars.append(Bar(LANGUAGE, f"{results['name']}, {phase}", ours / theirs, limit))
    return bars


def draw(bars: list[Bar], caption: str) -> Figure:
    groups = {title: [x for x in bars if x.group == title] for title in (*MODEL_SUITES.values(), LANGUAGE, OPS)}
    groups = {title: members for title, members in groups.items() if members}
    figure = Figure(figsize=(8, 0.25 * len(bars) + 0.4 * len(groups) + 0.7), layout="constrained")
    heights = [len(members) for members in groups.values()]
    panels = figure.subplots(len(groups), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for panel, (title, members) in zip(panels, groups.items()):
        colors = [AHEAD if x.ratio >= 1 else BEHIND for x in members]
        panel.barh(range(len(members)), [x.ratio for x in members], 0.7, color=colors)
        for row, bar in enumerate(members):
            panel.annotate(bar.label, (max(bar.ratio, 1), row), (5, 0), textcoords="offset points", va="center")
        panel.axvline(1, color=INK, linewidth=1, linestyle="--")
        panel.set_title(title, loc="left", fontweight="bold", fontsize="medium")
        panel.set_yticks(range(len(members)), [x.name for x in members])
        panel.set(xlim=(0, 1.55 * max(1, *[x.ratio for x in bars])), ylim=(len(members) - 0.5, -0.5))
        panel.tick_params(length=0)
        panel.spines[:].set_visible(False)
    panels[-1].set_xlabel(f"Lamina's speed over the other's\n{caption}")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "docs" / "benchmarks.svg")
    options = parser.parse_args()
    results = [json.loads(path.read_text()) for path in options.results]
    if not (bars := [bar for each in results for bar in bars_in(each)]):
        parser.error("these results have no figures of PyTorch's or llama.cpp's to compare with")
    style: Any = dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], INK)
    with mpl.rc_context(style | {"svg.hashsalt": "lamina"}):  # so that equal results give equal files
        caption = "{processor} ({target}), threads: {threads}".format(**results[0]["hardware"])
        draw(bars, caption).savefig(options.output, transparent=True, metadata={"Date": None})
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()
