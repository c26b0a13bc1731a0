"""Every sh, python and yaml block of the manual, as it stands. Each page starts where `make demo` has left off.

A command runs unless NOT_RUN lists it, and YAML gets a dry run. A block that begins with `# FILE` is saved as that.
"""

import random
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import geopandas
import numpy as np
import pytest
import typer.main
import yaml
from ray.scripts.scripts import cli as ray_cli

import rsic.models
from rsic.cli.main import app
from rsic.spec import registry
from tests.helpers import ROOT, call_rsic, read_json, real_data
from tests.manual import BASH, PAGES, Block, Command, blocks_of, broken_links, commands_of
from tests.manual_desk import at_desk, lay_out, with_tennis_courts

# By how a command begins. Those of rsic, ray and make are still parsed, and a spec gets a dry run.
NOT_RUN = {
    r"make (test|soak|nightly|bench\S*)": "these tests themselves, or many minutes on real data",
    r"make cluster": "tests/cluster starts and stops that cluster",
    r"pip install": ".ci/wheel-check and tests/deployment/test_installs.py install it",
    r"(ray job submit|sbatch) ": "it needs a cluster; the job's own command runs here",
    r"(serve run|curl) ": "tests/cluster/test_serving.py starts the deployment, and posts to it",
    r"rsic doctor": "it examines a cluster, as in tests/cluster",
    r"rsic fetch": "it downloads weights",
    r"rsic .*s3://": "it needs the reader's bucket",
    r"(ray (up|dashboard|down)|aws) ": "it needs an AWS account",
    r"(docker|git rev-parse) ": "it builds an image for the reader's registry",
    r"(kubectl|base64) ": "it needs Kubernetes",
}
ONLY_SHOWN = ("text", "json", "diff")


def follow(block):
    if block.file:
        save(block)
    if block.language == "sh":
        commands = commands_of(block.text)
        assert commands, "it has no command"
        for command in commands:
            obey(command)
    elif block.language == "yaml":
        dataset = "" if "dataset" in yaml.safe_load(block.text) else "dataset: data/ucm\n"
        Path("block.yaml").write_text(dataset + block.text)
        succeed("run", "block.yaml", "--dry-run")
    elif block.language == "python":
        exec(compile(block.text, block.place, "exec"), {"__name__": "manual"})
    else:
        assert block.language in ONLY_SHOWN, "mark it as sh, python or yaml, or as text if it is no command"


def save(block):
    if block.file.exists():
        assert block.text.partition("\n")[2] in block.file.read_text(), f"it differs from {block.file}"
    else:
        block.file.write_text(block.text)


def obey(command):
    words = ["rsic", "demo"] if command.words == ["make", "demo"] else command.words
    if any(re.match(listed, shlex.join(words)) for listed in NOT_RUN):
        check(*words)
        if job := job_in(words):
            obey(Command(job, command.store))
    elif words[:2] == ["cp", "-r"]:
        shutil.copytree(*words[2:])
    elif words[0] == "python":
        with patch.object(sys, "argv", words[1:]):
            runpy.run_path(words[1], run_name="__main__")
    else:
        assert words[0] == "rsic", f"{shlex.join(words)} is neither run nor listed in NOT_RUN"
        succeed(*words[1:], store=command.store)


def succeed(*arguments, store=None):
    done = call_rsic(*arguments, env={"RSIC_STORE": store})
    assert done.exit_code == 0, f"rsic {shlex.join(arguments)}\n{done.output}"


def job_in(words):
    if words[0] == "sbatch":
        return ["rsic", "run", *words[words.index("cluster/slurm.sbatch") + 1 :]]
    return words[words.index("--") + 1 :] if words[:3] == ["ray", "job", "submit"] else None


def check(program, *arguments):
    for file in filter(re.compile(r"cluster/|ray-cluster").match, arguments):
        assert (ROOT / file).is_file(), f"there is no {file}"
    if program == "make":
        targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
        assert {word for word in arguments if "=" not in word} <= set(targets), "the Makefile has no such target"
    elif program == "ray":
        parse(ray_cli, arguments)
    elif program == "rsic" and (given := parse(typer.main.get_command(app), arguments)).get("spec"):
        succeed("run", str(given["spec"]), *(f"--set={each}" for each in given["assignments"] or ()), "--dry-run")


def parse(command, arguments):
    """The options of a Click group's subcommand, without running it."""
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    return command.make_context(command.name, list(arguments)).params


@pytest.fixture(scope="module")
def after_the_demo(tmp_path_factory):
    lay_out(folder := tmp_path_factory.mktemp("manual"))
    with at_desk(folder):
        succeed("demo")
    return folder


@pytest.fixture
def desk(after_the_demo, tmp_path):
    with at_desk(shutil.copytree(after_the_demo, tmp_path / "desk")):
        yield


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)], ids=lambda page: page.name)
def test_a_reader_can_follow(page, desk):
    if page.name == "production.md":
        with_tennis_courts(Path("data/ucm"))
    for block in blocks_of(page):
        try:
            follow(block)
        except Exception as error:
            error.add_note(f"in the block at {block.place}")
            raise


@pytest.mark.soak
def test_the_page_on_production_does_what_it_says_on_real_images(tmp_path):
    (tmp_path / "data").mkdir()
    for name, target in {"data/ucm": real_data("ucm"), "examples": ROOT / "examples", ".venv": sys.prefix}.items():
        (tmp_path / name).symlink_to(target)
    printed = ""
    for block in blocks_of(ROOT / "docs/production.md"):
        if block.file:
            (tmp_path / block.file).write_text(block.text)
            continue
        command = [BASH, "-ec", f"source .venv/bin/activate\n{block.text}"]
        command = [sys.executable, "-c", block.text] if block.language == "python" else command
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        printed += done.stdout
    assert "Verdict, by CIDEr: B is better" in printed
    assert read_json(tmp_path / "rsic-store/runs/february/results.json")["work"]["extracted_images"] <= 1_700

    images = read_json(tmp_path / "data/ucm/dataset.json")["images"]
    random.Random(0).shuffle(images)  # as the example lays them out
    is_a_court = np.array([int(Path(image["filename"]).stem) > 2_000 for image in images[20::21]])
    tiles = geopandas.read_file(tmp_path / "tiles.gpkg")
    assert is_a_court.sum() == 3 and is_a_court[tiles.score.nlargest(2).index].all()


def test_each_reason_not_to_run_is_still_needed():
    blocks = [block for page in PAGES for block in blocks_of(page) if block.language == "sh"]
    said = [line for block in blocks for line in block.text.splitlines()]
    assert [listed for listed in NOT_RUN if not any(re.search(listed, line) for line in said)] == []


@pytest.mark.parametrize(
    ("language", "text", "complaint"),
    [
        ("sh", "terraform apply", "neither run nor listed"),
        ("sh", "rsic report no-such-run", "no-such-run"),
        ("sh", "rsic report $unset", "unbound variable"),
        ("sh", "rsic run jobs/ucm-tce.yaml --set backbone=resnet19", "resnet19"),
        ("sh", "rsic run jobs/ucm-tce.yaml --set epocs=1 --store s3://bucket/prefix", "unknown key"),
        ("sh", "rsic upload data/ucm s3://bucket/ucm --force", "No such option"),
        ("sh", "ray job submit --workdir . -- rsic runs", "No such option"),
        ("sh", "ray job submit --working-dir . -- rsic run jobs/gone.yaml", "gone.yaml"),
        ("sh", "make bench-nothing", "no such target"),
        ("sh", "kubectl apply -f cluster/gone.yaml", "there is no"),
        ("yaml", "epocs: 1", "unknown key"),
        ("python", "import rsic; rsic.lode", "lode"),
        ("python", "# examples/gru.py\nGru = None", "differs from"),
        ("bash", "rsic demo", "mark it as sh"),
    ],
)
def test_a_planted_mistake_fails(after_the_demo, language, text, complaint):
    with at_desk(after_the_demo), pytest.raises(Exception, match=complaint):
        follow(Block("planted", language, text))


def test_one_file_and_one_line_make_the_example_built_in(desk, tmp_path, monkeypatch):
    (change,) = [block.text for block in blocks_of(ROOT / "docs/adding-a-model.md") if block.language == "diff"]
    before, added = (line[1:] for line in change.splitlines())
    edited = {"__name__": registry.__name__}
    exec(Path(registry.__file__).read_text().replace(before, f"{before}\n{added}"), edited)
    for table in ("RECIPES", "MODELS"):
        monkeypatch.setitem(getattr(registry, table), "gru", edited[table]["gru"])
    shutil.copy("examples/gru.py", tmp_path)
    monkeypatch.setattr(rsic.models, "__path__", [*rsic.models.__path__, str(tmp_path)])

    succeed("run", "jobs/ucm-small.yaml", "--set", "model=gru")
    succeed("caption", "rsic-store/runs/ucm-small", "data/ucm/images/9.png")
    assert read_json(Path("rsic-store/runs/ucm-small/results.json"))["ranking"][0]["config"]["model"] == "gru"
    del sys.modules["rsic.models.gru"]


def test_every_link_leads_to_a_file_or_a_heading():
    assert {page.name: links for page in PAGES if (links := broken_links(page))} == {}
