"""Finds the launch line in a shell script, by running it with launchers that only take note."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from collections.abc import Sequence

from torchgate.model import scripts
from torchgate.worker.errors import UserError

_SHELL = re.compile(rb"#!\S*(/| )(env +)?(ba)?sh\b(?!\s+'''exec)")
_PYTHONS = ("python", "python3")
# A launcher ends the script. Python may only be preparing data, so its last script is taken.
_FUNCTIONS = f"""
_note() {{ {{ printf '%s\\0' "$PWD" "$#" "$@"; env -0; }} > "$TORCHGATE_NOTED"; }}
_launch() {{ _note "$@"; kill $$; exit; }}
_python() {{
    case " $* " in
        *" -m torch.distributed."*) _launch "$@" ;;
        *" -c "* | *" - "* | *" --version "* | *" -V "*) command "$@" ;;
        *) _note "$@" ;;
    esac
}}
exec() {{ if declare -F -- "$1" > /dev/null; then "$@"; exit; else builtin exec "$@"; fi; }}
{"; ".join(f'{name}() {{ _launch {name} "$@"; }} 2> /dev/null' for name in scripts.LAUNCHERS)}
{"; ".join(f'{name}() {{ _python {name} "$@"; }}' for name in _PYTHONS)}
export -f _note _launch _python exec {" ".join((*scripts.LAUNCHERS, *_PYTHONS))}
source "$0"
"""


def is_script(word: str, path: str) -> bool:
    """Also true of a shell itself. Any other program that is not Python's is refused."""
    with open(path, "rb") as file:
        start = file.read(200)
    if word in ("bash", "sh") or word.endswith(".sh") or _SHELL.match(start):
        return True
    if start.startswith(b"\x7fELF"):
        advice = f"Leave out {word} and its options, and give the line that it starts."
        raise UserError(f"{word} is not a Python program", advice)
    return False


def launch_line(words: Sequence[str]) -> Sequence[str]:
    """This process then has the folder and the variables that the script gave that line."""
    words = words[1:] if os.path.basename(words[0]) in ("bash", "sh") else words
    if not (words and os.path.isfile(words[0])):
        raise UserError("the shell is given no script", "Give the script's path, with no options.")
    with tempfile.NamedTemporaryFile() as noted:
        environ = os.environ | {"TORCHGATE_NOTED": noted.name}
        status = subprocess.call(["bash", "-c", _FUNCTIONS, *words], env=environ)
        fields = os.fsdecode(noted.read()).split("\0")[:-1]
    if not fields:
        raise UserError(
            f"{os.path.basename(words[0])} ended with status {status}, and had run none of "
            f"{', '.join(scripts.LAUNCHERS)} or python",
            "Give the line that starts the job in place of the shell script.",
        )
    end = 2 + int(fields[1])
    os.chdir(fields[0])
    os.environ.update(e.partition("=")[::2] for e in fields[end:] if not e.startswith("BASH_FUNC_"))
    return scripts.words_of(fields[2:end])
