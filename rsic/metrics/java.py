"""Running the jars that pycocoevalcap ships, in a fixed locale, in a temporary folder and with a timeout."""

import importlib.util
import os
import re
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, cast

from rsic.metrics.base import MetricError

INSTALL_JAVA = "`apt install default-jre-headless`, or `conda install -c conda-forge openjdk=11`, which also runs SPICE"

# A German locale would write 0,5, a Turkish one lower-case I to a dotless i, and the C locale lose accents.
_FIXED = ("-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8", "-XX:-UsePerfData")


class JavaError(MetricError):
    """Java or one of a metric's files is missing, or the jar failed."""


def packaged_file(name: str) -> Path:
    package = importlib.util.find_spec("pycocoevalcap")
    folders = package.submodule_search_locations if package else None
    if not folders:
        raise JavaError("pycocoevalcap is not installed. Run `pip install pycocoevalcap`.")
    return Path(next(iter(folders)), name)


def java_release() -> int:
    """The major version of the `java` on PATH."""
    try:
        said = subprocess.run(["java", "-version"], capture_output=True, timeout=30, check=True).stderr
    except (OSError, subprocess.SubprocessError) as error:
        state = "is not on PATH" if isinstance(error, FileNotFoundError) else "does not start"
        raise JavaError(f"Java {state}. Install it with {INSTALL_JAVA}.") from error
    found = re.search(rb'version "(?:1\.)?(\d+)', said)
    return int(found[1]) if found else 0


class Jar(ExitStack):
    """One Java process. Closing it ends the process and deletes its folder."""

    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="rsic-java-")))
        self._timed_out, self._last_said = False, ""

    def start(self, jar: Path, heap: str, *arguments: str) -> None:
        # Java reads this variable after its command line, so it could undo the locale.
        environment = os.environ | {"_JAVA_OPTIONS": " ".join([os.environ.get("_JAVA_OPTIONS", ""), *_FIXED]).strip()}
        with (self.folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                ["java", f"-Xmx{heap}", "-jar", jar, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self.folder,
                env=environment,
                start_new_session=True,  # `java` may be a wrapper, whose children must end with it
            )
        self.callback(self._process.communicate)
        self.callback(self._kill)

    def ask(self, line: str, answer: re.Pattern[bytes], seconds: float) -> bytes:
        """The next line that matches `answer`. Java itself writes its warnings to the same stream."""
        requests, answers = cast(IO[bytes], self._process.stdin), cast(IO[bytes], self._process.stdout)
        with self._within(seconds):
            with suppress(BrokenPipeError):  # its last words may say why it has ended
                requests.write(f"{line}\n".encode(errors="replace"))
                requests.flush()
            while said := answers.readline():
                if answer.fullmatch(said := said.strip()):
                    return said
                self._last_said = said.decode(errors="replace") or self._last_said
        raise self._failure(seconds)

    def finish(self, seconds: float) -> None:
        with self._within(seconds):
            cast(IO[bytes], self._process.stdout).read()
            status = self._process.wait()
        if status:
            raise self._failure(seconds)

    @contextmanager
    def _within(self, seconds: float) -> Iterator[None]:
        def time_out() -> None:
            self._timed_out = True
            self._kill()

        timer = threading.Timer(seconds, time_out)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def _kill(self) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _failure(self, seconds: float) -> JavaError:
        if self._timed_out and self._last_said:
            return JavaError(
                f'Java answered "{self._last_said[:200]}", and nothing more. Check `java -Xmx2G -version`.'
            )
        if self._timed_out:
            return JavaError(f"Java gave no answer within {seconds:g} s. Run the same command on a less busy machine.")
        lines = (self.folder / "log").read_text(errors="replace").splitlines()
        cause = next((line for line in lines if "Exception" in line or "Error" in line), "")
        cause = cause or self._last_said or "it gave no reason"
        return JavaError(f"Java ended early ({cause[:200]}). Check its free memory, then run the same command.")
