import os
import pty
import subprocess
import sys

import pytest
import typer

from mfcn_jax.cli.main import app


def commands(group, words=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*words, name))
        else:
            yield (*words, name), command


COMMANDS = dict(commands(typer.main.get_command(app)))


def given(parameter, value="32"):
    if parameter.param_type_name == "argument":
        return [value]
    return parameter.opts[:1] + [value] * (not parameter.is_flag)


def required(command, but=None):
    return [word for p in command.params if p.required and p is not but for word in given(p)]


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_no_option_is_dropped_and_no_url_is_taken_for_a_local_path(
    mfcn, words, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    command = COMMANDS[words]
    for parameter in command.params:
        others = [*words, *required(command, but=parameter)]
        if parameter.param_type_name == "option" and not parameter.multiple:
            printed = mfcn(*others, *given(parameter) * 2, status=2)
            assert "is given 2 times" in printed.err, parameter.name
        if parameter.metavar in ("DIR", "FILE", "PATH", "PATH...", "RUN", "M"):
            printed = mfcn(*others, *given(parameter, "ftp://bucket/a"), status=2)
            reason = "a local path" if parameter.name == "profile" else "the URLs that work are"
            assert reason in printed.err, parameter.name
            assert "empty value" in mfcn(*others, *given(parameter, ""), status=2).err
    assert not any(tmp_path.iterdir())


def test_an_overridden_setting_is_named(mfcn, tmp_path):
    settings = "--set", "steps=1", "--set", "steps=2"
    printed = mfcn("data", "forge", tmp_path, "--out", tmp_path, *settings, status=2)
    assert "--set steps=1 is overridden by the later --set steps=2" in printed.err


JOB = """
import sys
from mfcn_jax.cli import main, printing
from mfcn_jax.terminal import notice, track

@main.app.command()
def job():
    for step in track(range(50), "Working", 50):
        if step == 1:
            sys.stdin.read()
        notice("a notice " * 200)
        print("a library's remark", file=sys.stderr)
    printing.show({}, False, ["a result"])
    open(sys.argv[0] + "done", "w")

main.main()
"""


def start_job(tmp_path, **streams):
    (tmp_path / "job").write_text(JOB)
    return subprocess.Popen([sys.executable, tmp_path / "job", "job"], stdin=-1, **streams)


@pytest.mark.parametrize("connect", [os.pipe, pty.openpty])
def test_a_job_outlives_its_pipe_or_terminal(tmp_path, connect):
    ours, theirs = connect()
    job = start_job(tmp_path, stdout=theirs, stderr=theirs)
    os.close(theirs)
    assert os.read(ours, 1)
    os.close(ours)
    job.stdin.close()
    assert job.wait() == 0 and (tmp_path / "jobdone").exists()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_results_that_do_not_fit_on_the_disk_are_an_error(tmp_path):
    with open("/dev/full", "w") as full:
        job = start_job(tmp_path, stdout=full, stderr=-1, text=True)
    assert job.communicate()[1].endswith("mfcn: standard output: No space left on device\n")
    assert job.returncode == 2


@pytest.mark.parametrize("number", [1, 15])
def test_a_signal_ends_a_job_as_an_exception(tmp_path, number):
    program = JOB.replace("sys.stdin.read()", f"signal.raise_signal({number})")
    reset = f"import signal; signal.signal({number}, signal.SIG_DFL)"  # It may run under nohup.
    run = subprocess.run([sys.executable, "-c", reset + program, "job"], capture_output=True)
    assert run.returncode == 128 + number and b"mfcn: stopped by SIG" in run.stderr
