#!/usr/bin/env python3
"""Weakens each ordering and fence in turn, and checks that some model then fails.

An ordering that no model needs, or that no model reaches, must say why in a comment just above it that
starts "Loom cannot". Usage, from the repository's root:

    loom-tests/weaken.py [part of a site's name]...
"""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCE = Path("crates/shardwheel/src")
ORDERING = re.compile(r"\b(Acquire|Release|AcqRel|SeqCst|fence_after_rmw)\b")
IMPORT = re.compile(r"^ *use [^;]*;", re.M)
EXCUSE = "Loom cannot"
# How many lines may lie between the name of a method and the orderings that it is given.
REACH = 8


def build() -> str:
    command = ["cargo", "loom", "--no-run", "--message-format=json"]
    messages = map(json.loads, subprocess.check_output(command, text=True).splitlines())
    return next(message["executable"] for message in messages if message.get("executable"))


def run(binary: str, model: str, **variables: str) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "RUST_BACKTRACE": "0", **variables}
    command = [binary, "--exact", model, "--nocapture"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def survey(binary: str, model: str) -> tuple[float, str, set[str]]:
    """The model's running time, its name, and the sites that it reaches."""
    started = time.monotonic()
    result = run(binary, model, SHARDWHEEL_SITES="1")
    if result.returncode != 0:
        sys.exit(f"{model} fails with nothing weakened:\n{result.stderr}")
    return time.monotonic() - started, model, set(re.findall(r"^site (\S+)", result.stdout, re.M))


def is_excused(path: str, line: int) -> bool:
    above = Path(path).read_text().splitlines()[max(0, line - 4) : line]
    return any(EXCUSE in text for text in above)


def unreached(sites: list[str]) -> Iterator[str]:
    """The orderings in the source that are not part of any site."""
    reached = {(site.split(":")[0], int(site.split(":")[1])) for site in sites}
    for path in sorted(set(SOURCE.rglob("*.rs")) - set(SOURCE.glob("sync/*"))):
        source = IMPORT.sub(lambda found: "\n" * found[0].count("\n"), path.read_text())
        for number, text in enumerate(source.splitlines(), 1):
            is_code = not text.lstrip().startswith("//")
            is_near = any((str(path), number - back) in reached for back in range(REACH))
            if is_code and ORDERING.search(text) and not is_near:
                yield f"{path}:{number}:0:unreached"


def main() -> None:
    binary, only = build(), sys.argv[1:] or [""]
    models = re.findall(r"^(\S+): test$", subprocess.check_output([binary, "--list"], text=True), re.M)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        surveys = sorted(pool.map(lambda model: survey(binary, model), models))
        sites = sorted(set().union(*(reached for _, _, reached in surveys)))

        def judge(site: str) -> tuple[str, str]:
            path, line = site.split(":")[:2]
            if is_excused(path, int(line)):
                return site, "excused"
            for _, model, reached in surveys:
                if site in reached and run(binary, model, SHARDWHEEL_WEAKEN=site).returncode != 0:
                    return site, f"caught by {model}"
            return site, "MISSED"

        missed = 0
        chosen = [site for site in [*sites, *unreached(sites)] if any(part in site for part in only)]
        for site, verdict in pool.map(judge, chosen):
            print(f"{site}  {verdict}", flush=True)
            missed += verdict == "MISSED"
    sys.exit(f"{missed} weakened orderings went unnoticed" if missed else 0)


if __name__ == "__main__":
    main()
