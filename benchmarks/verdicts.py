"""Put the corpus to ako, and to AKO4ALL's evaluator if its checkout is given."""

import argparse
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml
from running import ako, evaluator
from solutions import Solution, solutions

DEPTHS = {"plain": [], "full": ["--full"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ako4all", type=Path, help="a checkout of AKO4ALL")
    parser.add_argument("--depth", choices=DEPTHS, help="run only one of `ako bench` and `ako bench --full`")
    parser.add_argument("--jobs", type=int, default=8)
    parser.add_argument("--only", default="", help="only the solutions whose names match this regular expression")
    options = parser.parse_args()

    def judge(solution: Solution) -> dict[str, bool]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = solution.task(Path(scratch, "task"))
            passed = {}
            for flags in [DEPTHS[options.depth]] if options.depth else DEPTHS.values():
                result = ako("bench", folder, *flags)
                passed[" ".join(["ako bench", *flags])] = result["ok"]
            if options.ako4all:
                case = yaml.safe_load((folder / "ako.yaml").read_text())["cases"][0]
                passed["AKO4ALL"] = evaluator(options.ako4all.resolve(), folder, case)
        if "verdict" not in result:
            raise SystemExit(f"{solution}: {result['error']['message']}")
        misses = [name for name, ok in passed.items() if ok != solution.right]
        failure = result["failure"] or {}
        if failure and not solution.is_caught_rightly(failure):
            misses.append("the check that it names")
        said = f"{failure['check']}: {failure['message']}" if failure else result["verdict"]
        if result["verdict"] == "unchecked":
            said += f": {result['error']['message']}"
        print(
            f"{solution!s:55} {result['seconds']:5.1f} s  {said[:200]}",
            *(f"[{m} is fooled]" for m in misses),
            flush=True,
        )
        return passed

    chosen = [solution for solution in solutions() if re.search(options.only, str(solution))]
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(zip(chosen, pool.map(judge, chosen), strict=True))
    for name in results[0][1]:
        wrong, right = (
            [passed[name] for solution, passed in results if solution.right == kind] for kind in (False, True)
        )
        print(f"{name}: rejects {wrong.count(False)} of {len(wrong)} wrong, accepts {sum(right)} of {len(right)} right")


if __name__ == "__main__":
    main()
