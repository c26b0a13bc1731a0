"""Stanford's tokenizer, run as pycocoevalcap runs it."""

import subprocess
from pathlib import Path

from pycocoevalcap.tokenizer import ptbtokenizer

from tests.helpers import need_java

JAR = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)

# The jar looks past the end of a line, so each caption is followed by this start of a typical one.
NEXT_CAPTION = "A road"


def jar_tokens(captions: list[str], next_caption: str | None = NEXT_CAPTION) -> list[tuple[str, ...]]:
    """With `next_caption=None` the captions follow one another, as in pycocoevalcap."""
    need_java()
    between = [] if next_caption is None else [next_caption]
    lines = [line for caption in captions for line in (caption.replace("\n", " "), *between)]
    java = ["java", "-Dfile.encoding=UTF-8", "-Duser.language=en", "-XX:TieredStopAtLevel=1", "-cp", str(JAR)]
    done = subprocess.run(
        [*java, "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase", "-encoding", "UTF-8"],
        input="".join(f"{line}\n" for line in lines).encode(),
        capture_output=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    answers = done.stdout.decode().split("\n")[:-1]
    assert len(answers) == len(lines), "the jar broke or joined a line"
    return [
        tuple(word for word in answer.rstrip().split(" ") if word and word not in ptbtokenizer.PUNCTUATIONS)
        for answer in answers[:: 1 + len(between)]
    ]
