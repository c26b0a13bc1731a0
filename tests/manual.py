"""The manual's fenced blocks, and the commands that bash makes of them."""

import re
import shutil
import subprocess
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

from tests.helpers import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BASH = shutil.which("bash")

_FENCE = re.compile(r"^( *)(```+|~~~+)(.*)\n((?s:.*?))^\1\2$", re.MULTILINE)
# With no PATH, bash finds no program, and hands each one's expanded words to this function.
_LISTENER = r"""
set -eu
shopt -s failglob
command_not_found_handle() { local IFS=$'\37'; printf '%s\36' "${RSIC_STORE-}$IFS$*" >>"$HEARD"; }
"""


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str

    @property
    def file(self):
        """A first line such as `# first.yaml` names the file that the block is."""
        named = re.match(r"# (\S+\.(?:py|yaml))\n", self.text)
        return named and Path(named[1])


@dataclass(frozen=True)
class Command:
    words: list[str]
    store: str | None = None
    """The shell's RSIC_STORE."""


def blocks_of(page):
    text = page.read_text()
    return [
        Block(f"{page.name}:{text.count(chr(10), 0, found.start()) + 1}", found[3], textwrap.dedent(found[4]))
        for found in _FENCE.finditer(text)
    ]


def commands_of(script):
    """Bash expands variables, quotes and globs in the working directory, and starts no program by its name."""
    with tempfile.NamedTemporaryFile() as heard:
        done = subprocess.run(
            [BASH, "--norc", "-c", f"{_LISTENER}{script}\nwait"],
            env={"PATH": "/nowhere", "HEARD": heard.name, "PWD": str(Path.cwd())},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        records = [record.split("\37") for record in heard.read().decode().split("\36")[:-1]]
    return [Command(words, store or None) for store, *words in records]


def broken_links(page):
    """Of those within the repository, the ones that lead to no file or heading."""
    links = re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", _FENCE.sub("", page.read_text()))
    targets = [(page.parent / file if file else page, anchor) for file, anchor in links]
    return [
        f"{to.name}#{anchor}" for to, anchor in targets if not to.exists() or (anchor and anchor not in _anchors(to))
    ]


def _anchors(page):
    headings = re.findall(r"^#+ (.+)", _FENCE.sub("", page.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
