"""Parsing, help, completion and the man page."""

import re
import shlex
import shutil
import subprocess

import pytest


@pytest.fixture
def commands(sv):
    listing = sv("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    names = re.findall(r"^  (\w+)", listing, re.MULTILINE)
    assert {"import", "export", "log", "show", "digest", "verify", "version"} <= set(names)
    return {name: sv(name, "--help").stdout for name in names}


def options_in(help_text):
    return re.findall(r"^  (--[\w-]+)", help_text, re.MULTILINE)


def need(tool):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")


def test_every_command_has_an_example(sv, commands):
    for name, text in commands.items():
        assert f"stepvault {name}" in text.split("\nExample:\n")[1]
        assert sv("help", name).stdout == text


def test_the_manual_names_every_command_and_option(commands, checkout):
    manual = "".join(page.read_text() for page in (checkout / "docs").glob("*.md"))
    for name, text in commands.items():
        assert f"stepvault {name}" in manual
        assert [option for option in options_in(text) if option not in manual] == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "Usage: stepvault COMMAND"),
        ("exprot a b", "Did you mean export?"),
        ("LOG a", "Did you mean log?"),
        ("frobnicate", 'unknown command "frobnicate"\n'),
        ("help nothing", "unknown command"),
        ("import a", "STORE is missing"),
        ("import a ''", "STORE is empty"),
        ("show a b c", 'unexpected argument "c"'),
        ("log a --jsno", "Did you mean --json?"),
        ("log a -x", "unknown option -x"),
        ("log a --json=1", "--json takes no value"),
        ("import a b --step", "--step needs a value"),
        ("import a b --step -1", "--step takes a whole number"),
        ("import a b --step 1e3", "--step takes a whole number"),
        ("import a b --step 99999999999999999999", "--step takes a whole number"),
        ("import a b --step 1 --step 2", "--step is given twice"),
        ("export a b --format gguf", "--format takes safetensors|hf"),
        ("export a b --max-shard-size 5XB", "takes a size"),
        ("export a b --max-shard-size 0", "takes a size"),
        ("export a b.safetensors --format hf", "writes a folder"),
        ("export a b --config c", "need --format hf"),
        ("completion csh", "no completion"),
        ("'\x1b[2J'", r"\x1b[2J"),
    ],
)
def test_wrong_usage(sv, tmp_path, line, message):
    done = sv(*shlex.split(line), status=2, cwd=tmp_path)
    assert message in done.stderr
    assert done.stdout == ""
    assert list(tmp_path.iterdir()) == []


def test_version(sv, report):
    found = report("version")
    assert found["version"] in sv("--version").stdout
    assert (found["engines"][-1], found["vector_paths"][-1]) == ("threads", "portable")
    assert found["cuda"] is None or found["cuda"]["devices"] > 0
    assert found["nccl"] is None or found["nccl"].startswith("2.")


@pytest.mark.parametrize("arguments", [["log"], ["show", "--json"], ["digest"], ["verify"]])
def test_output_that_cannot_be_written_is_a_failure(program, store, arguments):
    with open("/dev/full", "w") as full:
        done = subprocess.run([program, *arguments, store], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert b"cannot write to standard output" in done.stderr


COMPLETIONS = [
    ("stepvault impo", ["import"]),
    ("stepvault export --max", ["--max-shard-size"]),
    ("stepvault export --dtype b", ["bf16"]),
    ("stepvault completion z", ["zsh"]),
]


@pytest.mark.parametrize(("line", "wanted"), COMPLETIONS)
def test_bash_completion(sv, run, line, wanted):
    words = f"COMP_WORDS=({line}); COMP_CWORD={line.count(' ')}"
    script = f'{sv("completion", "bash").stdout}{words}; _stepvault; echo "${{COMPREPLY[@]}}"'
    assert run("bash", input=script).stdout.split() == wanted


@pytest.mark.parametrize(("line", "wanted"), COMPLETIONS)
def test_fish_completion(sv, run, tmp_path, line, wanted):
    need("fish")
    script = f"function stepvault; end\n{sv('completion', 'fish').stdout}complete -C '{line}'"
    offered = run("fish", "--no-config", input=script, cwd=tmp_path).stdout.splitlines()
    assert [offer.split("\t")[0] for offer in offered] == wanted


def test_zsh_completion(sv, run, tmp_path):
    need("zsh")
    (tmp_path / "_stepvault").write_text(sv("completion", "zsh").stdout)
    # zsh completes only at a terminal. A function takes the program's place, and notes its words.
    setup = (
        "fpath=($PWD $fpath); autoload compinit; compinit -u -D; stepvault() { echo $@ >>words }"
    )
    typed = "".join(f"zpty -w shell $'{line}\\t'\n" for line, _ in COMPLETIONS)
    script = (
        f"zmodload zsh/zpty; zpty shell zsh -f -i; zpty -w shell '{setup}'\n"
        f"{typed}zpty -w shell exit; zpty -r shell"
    )
    run("zsh", "-f", "-c", script, cwd=tmp_path, status=None, timeout=30)
    lines = (tmp_path / "words").read_text().splitlines()
    assert [[line.split()[-1].rstrip("=")] for line in lines] == [w for _, w in COMPLETIONS]


def test_man_page(sv, run, commands):
    need("groff")
    page = run("groff", "-man", "-ww", "-Tascii", "-P-cbou", input=sv("man").stdout)
    assert page.stderr == ""
    for name, text in commands.items():
        assert f"stepvault {name}" in page.stdout
        assert all(option in page.stdout for option in options_in(text))
