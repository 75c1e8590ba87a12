"""Buries each regression of cases-eager/ among 30 harmless hunks, and has --blame find it.

Half of the hunks are in the workload's own file, and the others in a module and a settings file.
"""

import json
import re
import statistics
from pathlib import Path

from common import project, row
from score_cases import as_workload

FILES = {"workloads/case.py": 15, "helpers.py": 10, "settings.yaml": 5}


def filler(file: str, value: int) -> list[str]:
    form = "key_{0}: {1}" if file.endswith("yaml") else "SETTING_{0} = {1}"
    return [f"{form.format(n, value + n)}\n# Setting {n}.\n" for n in range(FILES[file])]


def files(case: Path, side: str) -> dict[str, str]:
    texts = {file: filler(file, 100 * (side == "after")) for file in FILES}
    own = texts["workloads/case.py"]
    own.insert(len(own) // 2, f"import helpers\n{as_workload(case, side, 'case')[0]}\n# The end.\n")
    return {file: "".join(parts) for file, parts in texts.items()}


if __name__ == "__main__":
    cases = sorted(Path(__file__).with_name("cases-eager").glob("*.py"))
    trials, proved = [], 0
    for case in (each for each in cases if not each.stem.startswith("ok_")):
        with project() as scratch:
            for side in ("before", "after"):
                for file, text in files(case, side).items():
                    scratch.write(file, text)
                if side == "before":
                    scratch.torchgate("update")
                    scratch.commit()
            scratch.torchgate("run", "--against", "HEAD", "--blame", "-o", ".git/snapshot.json")
            [result] = json.loads((scratch.root / ".git/snapshot.json").read_text())["workloads"]
        found = result["proofs"]
        lines = [line for each in found for line in each["sources"]]
        is_right = bool(found) and all(each["kind"] == "proved" for each in found)
        proved += is_right and not any(re.match("SETTING_|key_", line) for line in lines)
        trials.append(max((each["trials"] for each in found), default=0))
        row(case.stem, f"{trials[-1]} | {[each['kind'] for each in found]} | {lines}")
    row("Proved, with no harmless hunk", f"{proved} of {len(trials)}")
    row("Median of the extra measurements", statistics.median(trials))
