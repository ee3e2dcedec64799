#!/usr/bin/env python3
"""Weakens each ordering and fence in turn, and checks that some model then fails.

An ordering that no model needs, or that no model reaches, must say why in a comment just above it that
starts "Loom cannot". "Loom cannot see the acquire", or "the release", excuses only that half.
Usage, from the repository's root:

    loom-tests/weaken.py [part of a path:line]...

`catchers.txt` remembers which models caught each function's orderings. They are tried first, and the
others are run only if they do not catch everything. It is only a hint, which each run brings up to date.
"""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

SOURCE = Path("crates/shardwheel/src")
CATCHERS = Path("loom-tests/catchers.txt")
# The shim itself, and a static, whose atomics cannot be loom's.
UNMODELLED = {SOURCE / "sync" / f"{name}.rs" for name in ("mod", "thorough", "weaken", "per_process")}
ORDERING = re.compile(r"\b(Acquire|Release|AcqRel|SeqCst)\b|(?<=fence_after_rmw\()")
NOT_CODE = re.compile(r"^ *use [^;]*;|//.*", re.MULTILINE)
EXCUSE = re.compile(r"Loom cannot(?: see the (acquire|release))?")


class Site(NamedTuple):
    """The acquire, the release or the fence of one call."""

    path: str
    line: int
    # As `sync/weaken.rs` names it.
    column_and_part: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}:{self.column_and_part}"

    def function(self) -> str:
        """A name for where it is, which survives most edits."""
        names = re.findall(r"\bfn (\w+)", "\n".join(lines(self.path)[: self.line]))
        return f"{Path(self.path).relative_to(SOURCE)}:{names[-1]}"

    def is_excused(self) -> bool:
        """An excuse covers only the first call after it."""
        earlier = [call.line for call in calls(self.path) if call.line < self.line]
        start = max([self.line - 4, 0, *earlier])
        excuse = EXCUSE.search(" ".join(lines(self.path)[start : self.line]))
        return excuse is not None and self.column_and_part.endswith(excuse[1] or "")


class Survey(NamedTuple):
    seconds: float
    model: str
    sites: set[Site]


@cache
def lines(path: str) -> list[str]:
    return Path(path).read_text().splitlines()


@cache
def calls(path: str) -> set[Site]:
    """The calls in a file that are given an ordering, as sites that no model has reached."""
    code = NOT_CODE.sub(lambda found: "\n" * found[0].count("\n"), "\n".join(lines(path)))
    found = set()
    for ordering in ORDERING.finditer(code):
        at, depth = ordering.start(), 1
        while depth and at:
            at -= 1
            depth += {"(": -1, ")": 1}.get(code[at], 0)
        found.add(Site(path, code.count("\n", 0, at) + 1, "0:unreached"))
    return found


@cache
def binary() -> str:
    command = ["cargo", "loom", "--no-run", "--message-format=json"]
    messages = map(json.loads, subprocess.check_output(command, text=True).splitlines())
    return str(next(message["executable"] for message in messages if message.get("executable")))


def run(model: str, **variables: str) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "RUST_BACKTRACE": "0", **variables}
    command = [binary(), "--exact", model, "--nocapture"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def survey(model: str) -> Survey:
    """Runs a model with nothing weakened. Its failure would mean nothing if it failed anyway."""
    started = time.monotonic()
    result = run(model, SHARDWHEEL_SITES="1")
    if result.returncode != 0:
        sys.exit(f"{model} fails with nothing weakened:\n{result.stderr}")
    found = re.findall(r"^site ([^:]+):(\d+):(\S+)", result.stdout, re.MULTILINE)
    sites = {Site(path, int(line), rest) for path, line, rest in found}
    seconds = time.monotonic() - started
    print(f"{model}  passes in {seconds:.1f} s", flush=True)
    return Survey(seconds, model, sites)


def catcher(site: Site, surveys: list[Survey], hints: set[tuple[str, ...]]) -> str | None:
    """The first model that fails with `site` weakened, trying the remembered and then the quick."""
    function = site.function()
    models = [it.model for it in sorted(surveys) if site in it.sites]
    models.sort(key=lambda model: (function, model) not in hints)
    return next((it for it in models if run(it, SHARDWHEEL_WEAKEN=str(site)).returncode != 0), None)


def source_calls() -> Iterator[Site]:
    for path in set(SOURCE.rglob("*.rs")) - UNMODELLED:
        yield from calls(str(path))


def main() -> None:
    def is_wanted(site: Site) -> bool:
        return any(part in f"{site.path}:{site.line}" for part in sys.argv[1:] or [""]) and not site.is_excused()

    unreached = set(filter(is_wanted, source_calls()))
    if not unreached:
        sys.exit("no ordering matches, or all that do are excused")
    listing = subprocess.check_output([binary(), "--list"], text=True)
    models = set(re.findall(r"^(\S+): test$", listing, re.MULTILINE))
    hints = {tuple(line.split()) for line in CATCHERS.read_text().splitlines()}
    functions = {site.function() for site in unreached}
    remembered = {model for function, model in hints if function in functions} & models

    caught: dict[Site, str] = {}
    missed: set[Site] = set()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for batch in (remembered, models - remembered):
            if not (missed or unreached):
                break
            surveys = list(pool.map(survey, sorted(batch)))
            reached = {site for it in surveys for site in it.sites}
            unreached -= {site._replace(column_and_part="0:unreached") for site in reached}
            missed |= set(filter(is_wanted, reached)) - set(caught)
            searches = {site: pool.submit(catcher, site, surveys, hints) for site in sorted(missed)}
            for site, search in searches.items():
                if model := search.result():
                    print(f"{site}  caught by {model}", flush=True)
                    caught[site] = model
            missed -= set(caught)

    kept = {site.function() for site in source_calls() if not (is_wanted(site) or site.is_excused())}
    hints = {hint for hint in hints if hint[0] in kept} | {(site.function(), it) for site, it in caught.items()}
    CATCHERS.write_text("".join(f"{function} {model}\n" for function, model in sorted(hints)))
    for site in sorted(missed | unreached):
        print(f"{site}  MISSED")
    if missed or unreached:
        sys.exit(f"{len(missed | unreached)} weakened orderings went unnoticed")


if __name__ == "__main__":
    main()
