"""Held-out score against rollouts and against tokens: a panel for each suite."""

from itertools import cycle

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from benchmarks.peers.curves import mean_curve, system_of, title_of
from benchmarks.peers.jobs import OURS

_COLOURS = {OURS: "#0072b2", "gepa": "#d55e00", "random-search": "#009e73", "knn": "#cc79a7"}
_COLOURS |= {"labeled": "#e69f00", "meaning": "#222222", "words": "#777777", "commonest": "#bbbbbb"}
_VARIANTS = ("#56b4e9", "#332288", "#882255", "#999933", "#44aa99")
_AXES = {"rollouts": "Rollouts", "tokens": "Tokens, agent and proposer"}


def plot(results, folder):
    labelled = sorted({row for rows in results.values() for row in rows} - set(_COLOURS))
    colours = _COLOURS | dict(zip(labelled, cycle(_VARIANTS)))
    for axis, name in _AXES.items():
        figure = Figure((11, 4.4), layout="constrained")
        panels, legend = figure.subplots(1, len(results), squeeze=False)[0], {}
        for panel, (suite, rows) in zip(panels, results.items(), strict=True):
            legend |= _draw(panel, rows, axis, colours)
            panel.set(title=suite, xlabel=name)
        panels[0].set_ylabel("Held-out score")
        entries = list(legend.values())[::-1], list(legend)[::-1]
        figure.legend(*entries, loc="outside lower center", ncols=4, frameon=False)
        # Text stays text, and the same results give the same file.
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "peers"}):
            figure.savefig(folder / f"comparison-{axis}.svg", metadata={"Date": None})
        figure.savefig(folder / f"comparison-{axis}.png")


def _draw(panel, rows, axis, colours):
    """A bold line is the mean over seeds, and faint ones are the seeds."""
    end = max(one["spent"][axis] for seeds in rows.values() for one in seeds.values()) or 1

    def steps(results, **style):
        spent, scores = zip(*mean_curve(results, axis), strict=True)
        return panel.step([*spent, end], [*scores, scores[-1]], where="post", **style)[0]

    legend = {}
    for row, seeds in rows.items():
        system, results = system_of(row), list(seeds.values())
        style = {"linestyle": "--" if system.uses_model else ":", "linewidth": 1.4}
        if system.searches:
            style = {"linewidth": 2.2}
            for one in results:
                steps([one], color=colours[row], linewidth=0.8, alpha=0.3)
        legend[title_of(row)] = steps(results, color=colours[row], **style)
    top = panel.get_ylim()[1]
    panel.set(xlim=(0, end), ylim=(-0.02 * top, top))
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    panel.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    panel.spines[["top", "right"]].set_visible(False)
    return legend
