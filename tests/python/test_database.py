"""The tuning database under abuse, and the commands that manage it."""

import json
import os
import resource
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest

import tilewave as tw
from support import randn
from tuning import LAYER, PRODUCT


def products(first, count):
    return [f"matmul dtype=f32 m=2 n=3 k={k}" for k in range(first, first + count)]


def start(user, *arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(["tilewave", *arguments], env=user.env, **pipes, **options)


def test_32_processes_lose_no_record(user):
    lists = [[PRODUCT, *products(1 + 3 * i, 3)] for i in range(32)]
    flags = "--find_mode=hybrid", "--tune_seconds=60", "--repeats=1"
    processes = [start(user, "run", *flags, *problems) for problems in lists]
    assert [(p.communicate()[1], p.returncode) for p in processes] == [("", 0)] * 32
    assert {r["problem"] for r in user.records()} == {p for problems in lists for p in problems}
    user("tune", LAYER)
    assert len(user.files()) == 1


def test_a_writer_killed_in_mid_write_leaves_it_whole(user):
    user("tune", PRODUCT)
    lines = [json.dumps(user.records()[0] | {"problem": products(1, 1)[0]})]
    lines = [lines[0].replace('k=1"', f'k={k}"') for k in range(1, 20001)]
    (export := user.db.parent / "many.jsonl").write_text("\n".join(lines))
    with start(user, "db", "import", export) as process:
        while process.poll() is None and not list(user.db.glob(".*")):
            time.sleep(0.001)
        process.kill()
    listed = user("db", "export")
    assert listed.stderr == ""
    assert len(listed.stdout.splitlines()) in (1, 20001)
    assert user.one("explain", PRODUCT)["chosen_by"] == "record"


def test_a_locked_file_is_read_and_added_to(user):
    user("tune", PRODUCT)
    with closing(sqlite3.connect(user.files()[0])) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert user.one("explain", PRODUCT)["chosen_by"] == "record"
        assert user.one("tune", LAYER)["ok"]
    assert len(user.records()) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: b"not a database\n" * 500,
        lambda data: data[: len(data) // 2],
        lambda data: data[:4096] + b"\xff" * (len(data) - 4096),
    ],
)
def test_a_damaged_file_is_moved_aside(user, damage):
    user("tune", PRODUCT)
    (file,) = user.files()
    file.write_bytes(damaged := damage(file.read_bytes()))
    result = user("run", "--find_mode=hybrid", PRODUCT, LAYER)
    assert (result.returncode, result.stderr.count("warning")) == (0, 1)
    assert [path.read_bytes() for path in user.db.glob("*.damaged")] == [damaged]
    assert len(user.records()) == 2


def test_a_newer_file_and_other_files_are_left_alone(user):
    user("tune", PRODUCT)
    (file,) = user.files()
    with closing(sqlite3.connect(file)) as later:
        assert later.execute("PRAGMA user_version").fetchone() == (1,)
        later.execute("PRAGMA user_version = 2")
    (user.db / "gfx1151_20.ufdb.txt").write_text("MIOpen's")
    before = {path: path.read_bytes() for path in user.db.iterdir()}
    os.mkfifo(user.db / "tilewave-pipe.sqlite")
    result = user("run", "--json", "--find_mode=hybrid", PRODUCT)
    assert (result.returncode, result.records[0]["chosen_by"]) == (0, "search")
    assert result.stderr.count("newer Tilewave") == 1
    assert user.one("db", "clean") == {"deleted": 1}
    assert {path: path.read_bytes() for path in before} == before


def test_a_full_disk_fails_no_call_and_loses_nothing(user):
    user("tune", PRODUCT)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    process = start(user, "run", "--find_mode=hybrid", *products(1, 2), preexec_fn=limit)
    assert (process.communicate()[1].count("warning"), process.returncode) == (1, 0)
    process = start(user, "tune", LAYER, preexec_fn=limit)
    assert ("could not be stored" in process.communicate()[1], process.returncode) == (True, 1)
    assert [record["problem"] for record in user.records()] == [PRODUCT]
    assert len(list(user.db.iterdir())) == 1


def test_with_an_unwritable_folder_records_last_for_the_process(tmp_path, capfd):
    (tmp_path / "file").touch()
    with tw.options(db_path=tmp_path / "file/folder"), tw.trace() as calls:
        for mode in ("hybrid", "fast"):
            with tw.options(find_mode=mode):
                tw.matmul(randn(3, 9), randn(9, 5))
    assert [call["chosen_by"] for call in calls] == ["search", "record"]
    assert capfd.readouterr().err.count("only for this process") == 1


def test_the_usual_folder_is_in_the_users_cache(user, tmp_path):
    user("tune", PRODUCT, TILEWAVE_DB_PATH="", XDG_CACHE_HOME="", HOME=str(tmp_path))
    assert len(list(tmp_path.glob(".cache/tilewave/tuning/*.sqlite"))) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_export_imports_whole_however_it_was_saved(user, tmp_path, encoding):
    user("tune", PRODUCT, LAYER)
    records, file = user.records(), tmp_path / "export.jsonl"
    assert user.one("db", "export", file) == {"exported": 2}
    assert user("db", "export").stdout == file.read_text()
    file.write_text(f"$ tilewave db export\n\n{file.read_text()}", encoding, newline="\r\n")
    user("db", "clean")
    assert user.records() == []
    for _ in range(2):
        assert user.one("db", "import", file) == {"imported": 2}
        assert user.records() == records


def test_a_database_file_imports_and_an_older_record_does_not_win(user, tmp_path):
    user.plant(LAYER, "cpu_fft", written=5)
    old = user.files()[0].rename(tmp_path / "old.sqlite")
    user("db", "import", old)
    assert user.records()[0]["written"] == 5
    user("tune", LAYER, "--find_enforce=db_update")
    newer = user.records()
    user("db", "import", old)
    assert user.records() == newer
    assert newer[0]["written"] > 5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"problem": "matmul m=1"}, "the field n= is missing"),
        ({"solver": 7}, "solver: is not a string"),
        ({"ms": -1}, "ms: is not a number"),
        ({"workspace": 1e300}, "workspace: is not a number"),
        ({"version": 2}, "from a newer Tilewave"),
        ({"limits": "\x1b[2J"}, "limits: has control characters"),
    ],
)
def test_a_faulty_line_is_named_and_the_rest_are_imported(user, change, message):
    record = user.plant(PRODUCT, "cpu_tiled", configuration="'); drop table records; --")
    user("db", "clean")
    lines = [json.dumps(record | change), "{" + "[" * 50000, json.dumps(record)]
    result = user("db", "import", "-", stdin="\n".join(lines).encode())
    assert result.returncode == 2
    assert message in result.stderr.splitlines()[0]
    assert "standard input, line 2: this is not a JSON object" in result.stderr
    assert [r["configuration"] for r in user.records()] == [record["configuration"]]


def test_importing_another_kind_of_file_is_an_error(user):
    result = user("db", "import", "-", stdin=PRODUCT.encode())
    assert (result.returncode, "has no records" in result.stderr) == (2, True)
