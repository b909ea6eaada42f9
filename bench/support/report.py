"""Markdown tables and a chart of what pytorch.py measured."""

from statistics import median

from support.contenders import CACHED_DCP, CONTENDERS, DCP, OURS, OVERLAP

FIGURES = ["save", "cold load", "warm load", "stall", "lost, busy cores", "lost, idle cores"]
FASTEST = "the fastest peer"

# A figure, our contender, the peer, and how many times faster ours is meant to be.
TARGETS = [
    ("save", OURS, FASTEST, 2),
    ("cold load", OURS, DCP, 2),
    ("cold load", OURS, FASTEST, 1),
    ("warm load", OURS, FASTEST, None),
    ("stall", OURS, DCP, 4),
    ("stall", OURS, CACHED_DCP, 1),
    ("stall", OVERLAP, CACHED_DCP, 20),
]


def is_ours(name):
    return name.startswith(OURS)


def table(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def spread(values, decimals):
    middle, least, most = (f"{pick(values):.{decimals}f}" for pick in (median, min, max))
    return f"{middle} ({least} to {most})"


def milliseconds(values):
    values = [1e3 * value for value in values]
    return spread(values, 1 if median(values) < 20 else 0) if values else ""


def times_table(figures):
    shown = [figure for figure in FIGURES if figure in figures]
    rows = [
        [name, *(milliseconds(figures[figure].get(name, [])) for figure in shown)]
        for name in CONTENDERS
        if any(name in figures[figure] for figure in shown)
    ]
    return table(["ms: median (least to most)", *shown], rows)


def speedup_rows(figures):
    """Ratios are taken within a round, because a disk's speed drifts."""
    for figure, ours, peer, target in TARGETS:
        times = figures.get(figure, {})
        peers = {name: median(values) for name, values in times.items() if not is_ours(name)}
        name = min(peers, key=peers.get) if peer == FASTEST and peers else peer
        if ours not in times or name not in times:
            continue
        ratios = [theirs / own for theirs, own in zip(times[name], times[ours], strict=True)]
        verdict = f"{target}: {'met' if median(ratios) >= target else 'MISSED'}" if target else ""
        against = f"{name} ({FASTEST})" if peer == FASTEST else name
        yield [figure, ours, against, spread(ratios, 2), verdict]


def lora_table(sizes):
    verdict = "met" if sizes["added"] <= 1.01 * sizes["changed"] else "MISSED"
    row = [f"{sizes[key] / 1e6:.2f}" for key in ("logical", "changed", "added")]
    row.append(f"{sizes['added'] / sizes['changed']:.3f} (at most 1.01: {verdict})")
    return table(["whole state, MB", "changed, MB", "added to the store, MB", "ratio"], [row])


def markdown(results):
    parts = []
    for title, figures in results["times"].items():
        parts += [f"### {title}\n", times_table(figures)]
        if rows := list(speedup_rows(figures)):
            parts.append(table(["figure", "ours", "against", "times faster", "target"], rows))
    if "lora" in results:
        parts += ["### The second checkpoint of a LoRA fine-tune\n", lora_table(results["lora"])]
    return "\n".join(parts)


def draw_bars(axes, times):
    names = sorted(times, key=lambda name: -median(times[name]))
    middles = [1e3 * median(times[name]) for name in names]
    colours = ["#1f6feb" if is_ours(name) else "#9aa4af" for name in names]
    bars = axes.barh(names, middles, color=colours)
    axes.bar_label(bars, [f"{value:,.{int(value < 20)}f}" for value in middles], padding=3)
    axes.margins(x=0.22)
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def chart(results, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    columns = {"save": "durable save", "cold load": "cold load", "stall": "stall of an async save"}
    rows = results["times"]
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}):
        figure = Figure((11, 2.7 * len(rows)), layout="constrained")
        strips = figure.subfigures(len(rows), squeeze=False)[:, 0]
        for strip, (title, figures) in zip(strips, rows.items(), strict=True):
            strip.suptitle(title, fontweight="bold")
            for axes, (key, label) in zip(strip.subplots(1, 3), columns.items(), strict=True):
                axes.set_visible(key in figures)
                draw_bars(axes, figures.get(key, {}))
                axes.set_title(f"{label}, ms", loc="left", fontsize=9)
        figure.savefig(path, metadata={"Date": None})
