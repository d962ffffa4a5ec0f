"""The flags, and what the commands print about files."""

import dataclasses
import json
import re
import subprocess
import sys
from pathlib import Path

import typer
from typer.testing import CliRunner

from segue.files.options import FileOptions
from segue_cli import preview
from segue_cli.file_options import with_file_options

TABLE = "user,track,action,time,x\x1b\nu,[red]a\x9b\x1b,play,1700000000,\nv,b,skip,,\nv,b,\x1b[2J,,\n"


def command_line():
    app, seen = typer.Typer(add_completion=False), []

    @app.command()
    @with_file_options
    def command(file: str, options: FileOptions, loud: bool = False):
        seen.append((file, options, loud))

    return app, seen


def test_flags_arrive_as_options():
    app, seen = command_line()
    CliRunner().invoke(app, ["f"])
    CliRunner().invoke(app, "f --loud --user 1 --month-first --map-action a=play --map-action b=none")
    given = FileOptions(user="1", day_first=False, map_action=("a=play", "b=none"))
    assert seen == [("f", FileOptions(), False), ("f", given, True)]


def test_every_option_has_a_flag_that_the_docs_explain():
    flags = {
        flag.name: flag.opts + flag.secondary_opts
        for flag in typer.main.get_command(command_line()[0]).params
    }
    documented = set(re.findall(r"--[a-z-]+", (Path(__file__).parents[2] / "docs/files.md").read_text()))
    assert {flag for field in dataclasses.fields(FileOptions) for flag in flags[field.name]} <= documented


def test_the_flags_load_nothing_heavy():
    heavy = {"polars", "numpy", "pydantic"}
    code = f"import sys, segue_cli.file_options; sys.exit(bool({heavy} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_dry_run_as_json_counts_what_would_be_sent(write, read, capsys):
    preview.dry_run(read(write(TABLE)), as_json=True)
    summary = json.loads(capsys.readouterr().out)
    assert [summary[name] for name in ("events", "users", "tracks", "undated", "bad_rows")] == [2, 2, 2, 1, 1]
    assert summary["actions"] == {"play": 1, "skip": 1}
    assert summary["earliest"] == summary["latest"] == "2023-11-14T22:13:20.000Z"
    assert summary["first_events"][1] == {"user": "v", "track": "b", "action": "skip", "time": "undated"}
    assert summary["first_bad_rows"][0]["line"] == 4


def test_nothing_from_a_file_can_drive_the_terminal(write, read, capsys):
    files = read(write(TABLE))
    preview.describe(files)
    preview.dry_run(files, as_json=False)
    out, err = capsys.readouterr()
    assert "[red]a" in out
    assert "line 4: unknown action" in err
    assert (out + err).replace("\n", "").isprintable()
