"""Every template beside its peers and a copy, as a Markdown table and a plot, held against the targets."""

import argparse
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

import yaml
from running import ako

from ako.common.records.cases import label
from ako.common.stats import geometric_mean
from ako.system import resources

# torch.compile's time on a shape can differ several times over, so it gets two more tries with other options.
OPTIONS = {"default": {}, "max_autotune": {"max_autotune": True, "coordinate_descent_tuning": True}}
MORE_PEERS = """

torch._dynamo.config.recompile_limit = 64
{name} = torch.compile(_compiled().__wrapped__, dynamic=False, options={options!r})
"""


@dataclass
class Row:
    template: str
    case: str
    us: float
    over_baseline: float
    copy_us: float
    peers: dict[str, tuple[float, float]]  # name -> its time, and the solution's speedup over it

    @property
    def fastest(self) -> str:
        return min(self.peers, key=lambda name: self.peers[name][1])

    @property
    def speedup(self) -> float:
        return self.peers[self.fastest][1]


def add_tunings(folder: Path) -> None:
    settings = yaml.safe_load((folder / "ako.yaml").read_text())
    with (folder / "peers.py").open("a") as file:
        for name, options in OPTIONS.items():
            file.write(MORE_PEERS.format(name=name, options=options))
            settings["peers"][f"torch.compile, {name}"] = f"peers.py:{name}"
    (folder / "ako.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))


def measure(name: str, full: bool) -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        ako("init", Path(scratch, name), "--template", name)
        if b"_compiled" in resources.template(name)["peers.py"]:
            add_tunings(Path(scratch, name))
        result = ako("bench", Path(scratch, name), "--peers", *["--full"] * full)
    counts = [result.get(key) for key in ("grid_passed", "generated_passed")]
    print(f"{name}: {result['error']['message'] if 'error' in result else result['verdict']}; passed {counts}")
    rows, notes = [], []
    for case, found in ((case, case["comparison"]) for case in result.get("cases", []) if case["comparison"]):
        notes += [f"  {peer['name']}, {peer['status']}: {peer['reason']}" for peer in found["peers"] if peer["reason"]]
        slowest_first = sorted((peer for peer in found["peers"] if peer["us"]), key=lambda peer: -peer["speedup"])
        peers = {peer["name"].partition(",")[0]: (peer["us"], peer["speedup"]) for peer in slowest_first}
        shape = label({key: value for key, value in case["case"].items() if key != "dtype" and value is not False})
        rows.append(Row(name, shape, found["solution_us"], case["speedup"], found["copy_us"], peers))
        notes.append(f"  {json.dumps(asdict(rows[-1]))}")  # the table comes only when all templates are done
    print(*dict.fromkeys(notes), sep="\n", flush=True)
    return rows


def table(rows: list[Row]) -> None:
    print("\n| Template | Shape | ako, µs | Over its baseline | Fastest peer | µs | Speedup | Of a copy's speed |")
    print("|---|---|--:|--:|---|--:|--:|--:|")
    for index, row in enumerate(rows):
        name = "" if index and rows[index - 1].template == row.template else row.template
        ours = name, row.case, f"{row.us:.3g}", f"{row.over_baseline:.2f}x"
        theirs = row.fastest, f"{row.peers[row.fastest][0]:.3g}", f"{row.speedup:.2f}x"
        print("|", " | ".join([*ours, *theirs]), f"| {row.copy_us / row.us:.0%} |")


def targets(rows: list[Row]) -> None:
    def tally(title: str, chosen: list[Row], missed: list[Row]) -> None:
        print(
            f"{title}: {len(chosen) - len(missed)} of {len(chosen)}",
            *(f"\n  not {r.template} {r.case}" for r in missed),
        )

    print()
    tally("No slower than its baseline, within 1%", rows, [row for row in rows if row.over_baseline < 0.99])
    tally("No slower than the fastest peer, within 1%", rows, [row for row in rows if row.speedup < 0.99])
    if roomy := [row.speedup for row in rows if row.peers[row.fastest][0] >= 1.2 * row.copy_us]:
        print(f"Where that peer takes 1.2x a copy, {len(roomy)} shapes: {geometric_mean(roomy):.2f}x (target: 1.3)")


def plot(rows: list[Row], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ako", "font.size": 8})
    figure, axes = plt.subplots(figsize=(8, 0.9 + 0.19 * len(rows)), layout="constrained")
    names = sorted({name for row in rows for name in row.peers})
    for name, marker in zip(names, "osD^vP*X", strict=False):
        points = [(row.peers[name][1], place) for place, row in enumerate(rows) if name in row.peers]
        axes.scatter(*zip(*points, strict=True), label=name, marker=marker, s=18, zorder=3)
    axes.scatter([row.copy_us / row.us for row in rows], range(len(rows)), label="a copy", marker="|", color="black")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", ylim=(len(rows) - 0.3, -0.7), xlabel="time, over that of ako's template (log scale)")
    axes.set_xticks(ticks := [0.5, 0.7, 1, 1.5, 2, 3, 5, 10, 20], list(map(str, ticks)))
    axes.set_yticks(range(len(rows)), [f"{row.template}  {row.case}" for row in rows])
    axes.minorticks_off()
    axes.grid(color="0.9")
    figure.legend(loc="outside upper right", ncols=len(names) + 1, frameon=False, columnspacing=1, handletextpad=0)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="templates; all by default")
    parser.add_argument("--full", action="store_true", help="check each with `ako bench --full`")
    parser.add_argument("--jobs", type=int, default=4, help="templates that compile at once; they time one at a time")
    parser.add_argument("--plot", type=Path, help="an SVG or PNG file to write; needs Matplotlib")
    parser.add_argument("--save", type=Path, help="a JSON file for every time")
    options = parser.parse_args()
    names = options.names or [template["name"] for template in ako("templates")["templates"]]
    names = [name for name in names if "peers.py" in resources.template(name)]
    with ThreadPoolExecutor(options.jobs) as pool:
        rows = [row for found in pool.map(lambda name: measure(name, options.full), names) for row in found]
    if options.save:
        options.save.write_text(json.dumps([asdict(row) for row in rows], indent=1))
    table(rows)
    targets(rows)
    if options.plot:
        plot(rows, options.plot)


if __name__ == "__main__":
    main()
