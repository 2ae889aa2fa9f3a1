"""The config file, the order of precedence, and MIOpen's variables."""

import subprocess

import pytest
import tomllib

from support import ROOT, python, shared_file
from tuning import FAR_LAYER, LAYER, PRODUCT

FAMILIES = {
    f"MIOPEN_DEBUG_CONV_{family.upper()}": family
    for family in ("direct", "gemm", "implicit_gemm", "winograd", "fft")
}


def get(user, name, *flags, **variables):
    record = user.one("config", "get", name, *flags, **variables)
    return record["value"], record["source"]


def write_config(user, text, encoding="utf-8"):
    user.config.parent.mkdir(exist_ok=True)
    user.config.write_bytes(text.encode(encoding))


def test_each_layer_overrides_the_one_before(user):
    assert get(user, "find_mode") == ("fast", "default")
    user("config", "set", "find_mode", "3")
    assert get(user, "find_mode") == ("hybrid", "config")
    variables = {"MIOPEN_FIND_MODE": "NORMAL"}
    assert get(user, "find_mode", **variables) == ("normal", "alias")
    assert get(user, "find_mode", "--miopen_aliases", "off", **variables) == ("hybrid", "config")
    variables["TILEWAVE_FIND_MODE"] = "6"
    assert get(user, "find_mode", **variables) == ("trust_verify", "environment")
    assert get(user, "find_mode", "--find-mode=2", **variables) == ("fast", "flag")
    assert "environment TILEWAVE_FIND_MODE" in user("config", "list", **variables).stdout
    assert "overrides the config file" in user("config", "set", "find_mode=1", **variables).stdout
    assert user("config", "get", "find_mode").stdout == "normal\n"
    user("config", "unset", "find_mode")
    assert get(user, "find_mode") == ("fast", "default")


def test_every_setting_is_written_as_toml_that_reads_back(user):
    values = {r["name"]: r["value"] for r in user("config", "list", "--json").records}
    values |= {"disable": "fft,gemm", "system_db_path": 'C:\\a "b"\n[c] #é', "tune_seconds": "0.5"}
    for name, value in values.items():
        assert user("config", "set", name, value).returncode == 0
    written = tomllib.loads(user.config.read_text())
    assert (written["disable"], written["guess"]) == (["fft", "gemm"], True)
    assert written["system_db_path"] == values["system_db_path"]
    assert {r["name"]: r["value"] for r in user("config", "list", "--json").records} == values


def test_an_edit_keeps_the_rest_of_the_file(user):
    write_config(user, "# Mine.\r\nthreads = 2  # Why.\r\nlater = 1\r\n[other]\r\nguess = 0\r\n")
    user.config.chmod(0o600)
    user("config", "set", "threads", "3")
    user("config", "set", "guess", "no")
    assert user.config.read_bytes() == (
        b"# Mine.\r\nthreads = 3  # Why.\r\nlater = 1\r\nguess = false\r\n[other]\r\nguess = 0\r\n"
    )
    assert user.config.stat().st_mode & 0o777 == 0o600
    assert list(user.config.parent.iterdir()) == [user.config]


def test_edits_at_the_same_time_are_all_kept(user):
    names = ["guess", "self_check", "force_guess", "search_cutoff", "deterministic", "benchmark"]
    commands = [["tilewave", "config", "set", name, "on"] for name in names]
    for process in [subprocess.Popen(command, env=user.env) for command in commands]:
        assert process.wait() == 0
    assert sorted(tomllib.loads(user.config.read_text())) == sorted(names)


@pytest.mark.parametrize(
    ("name", "value", "choices"),
    [
        ("find_mode", "4", "dynamic_hybrid (5)"),
        ("find_enforce", "always", "db_clean (5)"),
        ("solver", "quick", "winograd"),
        ("tune_seconds", "nan", "tune_seconds"),
        ("find_mod", "fast", "find_mode"),
    ],
)
def test_a_bad_value_is_refused_with_the_choices(user, name, value, choices):
    write_config(user, "threads = 2\n")
    result = user("config", "set", name, value)
    assert (result.returncode, name in result.stderr, choices in result.stderr) == (2, True, True)
    assert user.config.read_text() == "threads = 2\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_config_file_as_people_save_it(user, encoding):
    text = "[Tilewave]\r\n\r\n  Find-Mode=HYBRID\r\nstray\r\ndisable = [\r\n'fft', # a\r\n]\r\n"
    write_config(user, text, encoding)
    assert get(user, "find_mode") == ("hybrid", "config")
    assert get(user, "disable") == ("fft", "config")
    assert "line 4 is ignored" in user("info").stderr


def test_a_config_file_past_the_limit_is_ignored_and_not_overwritten(user):
    write_config(user, text := "threads = 2\n" + "#" * 70000)
    assert get(user, "threads") == ("0", "default")
    assert "limit of 64" in user("config", "set", "threads", "3").stderr
    assert user.config.read_text() == text


def test_in_the_library_a_bad_value_warns_once_and_is_ignored(user):
    write_config(user, "find_enforce = 'often'\n")
    program = """
import os, numpy, tilewave as tw
os.dup2(1, 2)
for threads in (1, 2):
    with tw.options(threads=threads):
        tw.matmul(numpy.ones((2, 2), "f"), numpy.ones((2, 2), "f"))"""
    first, second = python(program, env=user.env | {"MIOPEN_FIND_MODE": "4"}).splitlines()
    assert "line 1 is ignored: find_enforce: 'often' is not one of none (1)" in first
    assert "MIOPEN_FIND_MODE is ignored" in second


@pytest.mark.parametrize(
    ("variable", "given", "name", "value"),
    [
        ("FIND_MODE", "0x7", "find_mode", "trust_verify_full"),
        ("FIND_ENFORCE", "Search_DB_Update", "find_enforce", "search_db_update"),
        ("SEARCH_CUTOFF", "enabled", "search_cutoff", "on"),
        ("DEBUG_CONV_IMMED_FALLBACK", "0", "guess", "off"),
        ("DEBUG_ENABLE_AI_IMMED_MODE_FALLBACK", "no", "guess_from_similar", "off"),
        ("DEBUG_FORCE_IMMED_MODE_FALLBACK", "1", "force_guess", "on"),
        ("DEBUG_CONVOLUTION_DETERMINISTIC", "1", "deterministic", "on"),
        ("TF32_OVERRIDE", "1", "allow_tf32", "on"),
        ("CONVOLUTION_MAX_WORKSPACE", "010", "max_workspace", "8"),
        ("LOG_LEVEL", "6", "log_level", "info"),
        *((name[7:], "Disabled", "disable", family) for name, family in FAMILIES.items()),
    ],
)
def test_an_alias(user, variable, given, name, value):
    assert get(user, name, **{f"MIOPEN_{variable}": given}) == (value, "alias")


def test_miopens_command_log_can_be_tuned(user):
    log = user("run", PRODUCT, MIOPEN_ENABLE_LOGGING_CMD="1").stderr
    assert user("tune", "--json", "-", stdin=log.encode()).records[0]["problem"] == PRODUCT


def test_a_costly_workaround_is_named_once(user):
    workaround = {"MIOPEN_DEBUG_CONV_WINOGRAD": "0"}
    result = user("run", LAYER, FAR_LAYER, **workaround)
    (warning,) = result.stderr.splitlines()
    assert "MIOPEN_DEBUG_CONV_WINOGRAD" in warning
    assert "miopen_aliases=off" in warning
    assert user("run", PRODUCT, **workaround).stderr == ""
    assert user("run", LAYER, "--disable=winograd").stderr == ""
    assert user.one("run", LAYER, TILEWAVE_MIOPEN_ALIASES="0", **workaround)["family"] == "winograd"


def test_with_every_family_off_the_general_solver_runs_and_one_warning_names_them(user):
    strided = [f"{layer} stride=2" for layer in (LAYER, FAR_LAYER)]
    result = user("run", "--json", *strided, **dict.fromkeys(FAMILIES, "0"))
    assert [(r["family"], r["ok"]) for r in result.records] == [("implicit_gemm", True)] * 2
    (warning,) = result.stderr.splitlines()
    assert all(name in warning for name in FAMILIES)


def test_sdnexts_variables_are_all_known_and_change_no_choice(user, tmp_path):
    lines = shared_file("problems/sdnext-defaults.env").read_text().splitlines()
    variables = dict(line.split("=", 1) for line in lines if not line.startswith("#"))
    variables["MIOPEN_USER_DB_PATH"] = str(tmp_path / "miopen")
    listed = user("config", "list", **variables).stdout.split("variables\n")[1]
    notes = dict(line.split(None, 1) for line in listed.splitlines())
    assert all(notes[name].startswith(("alias of", "read by")) for name in variables)
    demo = ROOT / "examples/demo.txt"
    result = user("explain", "--json", demo, **variables)
    assert (result.stderr, result.records) == ("", user("explain", "--json", demo).records)
    user("tune", PRODUCT, **variables)
    assert not (tmp_path / "miopen").exists()


def test_the_manual_has_the_registrys_reference(user):
    manual = (ROOT / "docs/settings.md").read_text()
    for table in user("config", "reference").stdout.split("\n\n"):
        assert table in manual, "paste in the output of `tilewave config reference`"
