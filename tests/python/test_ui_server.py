"""What `tilewave ui` answers, and to whom."""

import json
import socket
from pathlib import Path

import pytest

from page import AWKWARD, SLOW_LAYERS, serving
from support import output_of
from tuning import LAYER, PRODUCT


@pytest.fixture
def server(user):
    with serving(user.env) as started:
        yield started


def test_it_listens_on_loopback_only_with_a_new_token_each_time(server, user):
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    listening = [
        row[1] for row in rows if row[3] == "0A" and row[1].endswith(f":{server.port:04X}")
    ]
    assert listening == [f"0100007F:{server.port:04X}"]
    with serving(user.env) as other:
        assert len(other.root) > 32
        assert server.request("GET", other.root).status == 403
    taken = user("ui", "--port", server.port)
    assert taken.returncode == 1
    assert f"cannot listen on port {server.port}" in taken.stderr


def test_a_request_needs_the_token_our_host_and_our_origin(server, user):
    own, path = f"127.0.0.1:{server.port}", f"{server.root}api/settings"
    save = json.dumps({"changes": {"threads": "3"}, "save": True})
    for status, method, where, headers in [
        (403, "GET", "/", {}),
        (403, "GET", "/main.js", {}),
        (403, "POST", "/api/settings", {}),
        (403, "POST", path.replace(server.root, server.root[:-2] + "/"), {}),
        (403, "POST", path, {"Host": f"example.org:{server.port}"}),
        (403, "POST", path, {"Host": "127.0.0.1:1"}),
        (403, "POST", path, {"Origin": "http://example.org"}),
        (403, "POST", path, {"Origin": f"http://{own}.example.org"}),
        (403, "POST", path, {"Origin": "null"}),
        (415, "POST", path, {"Content-Type": "text/plain"}),
        (405, "GET", path, {}),
        (404, "GET", f"{server.root}../../doctor/probe.py", {}),
    ]:
        response = server.request(method, where, save, **headers)
        assert (response.status, server.root in response.text) == (status, False), (where, headers)
    assert not user.config.exists()
    assert server.request("POST", path, save, Origin=f"http://{own}").status == 200
    page = server.request("GET", server.root, Host=f"localhost:{server.port}")
    assert "<title>Tilewave</title>" in page.text
    assert "default-src 'none'; script-src 'self'" in page.getheader("Content-Security-Policy")


def test_requests_that_are_too_large_or_malformed_are_refused_and_it_goes_on(server):
    path = f"{server.root}api/settings"
    with socket.create_connection(("127.0.0.1", server.port)):  # An idle one delays no other.
        for status, body, headers in [
            (413, " " * ((4 << 20) + 1), {}),
            (413, "", {"Content-Length": "9" * 30}),
            (400, "", {"Content-Length": "-1"}),
            (411, iter([b"{}"]), {}),
            (431, "{}", {f"X-{i}": "x" * 100 for i in range(400)}),
            (400, "[" * 100_000, {}),
            (400, "[]", {}),
            (400, b'{"\xff": 1}', {}),
            (400, '{"changes": 3}', {}),
            (400, '{"changes": {"turbo": "on"}}', {}),
            (200, "{}", {}),
        ]:
            assert server.request("POST", path, body, **headers).status == status, headers


def test_every_setting_is_there_with_where_it_comes_from(user):
    user("config", "set", "guess", "off")
    env = user.env | {"TILEWAVE_THREADS": "2", "MIOPEN_SEARCH_CUTOFF": "1"}
    with serving(env, "--tune_seconds=3") as server:
        settings = server.settings(changes={"threads": "5"})
    listed = user("config", "list", "--json").records
    assert [(s["name"], s["help"], s["default"]) for s in listed] == [
        (s["name"], s["help"], s["default"]) for s in settings.values()
    ]
    sources = {
        "guess": "config",
        "threads": "environment",
        "search_cutoff": "alias",
        "tune_seconds": "flag",
    }
    assert {name: settings[name]["source"] for name in sources} == sources
    assert [settings[name]["overridden"] for name in sources] == [False, True, True, True]
    assert settings["threads"]["value"] == "2"
    for setting in settings.values():
        assert setting["type"] != "choice" or setting["default"] in setting["choices"]


def test_saving_is_all_or_nothing_and_keeps_the_rest_of_the_file(server, user):
    user.config.parent.mkdir()
    user.config.write_text(before := "# mine\nthreads = 2\nguess = false\n")
    refusal = server.call(
        "settings", 400, changes={"threads": "3", "max_workspace": "lots"}, save=True
    )
    assert "max_workspace: 'lots' is not a size" in refusal["error"]
    assert (
        server.settings(changes={"max_workspace": "lots"})["max_workspace"]["fault"]
        == refusal["error"]
    )
    assert user.config.read_text() == before

    settings = server.settings(
        changes={"threads": "3", "guess": None, "log_problems": AWKWARD}, save=True
    )
    assert user.config.read_text().startswith("# mine\nthreads = 3\nlog_problems")
    assert (
        user.one("config", "get", "log_problems")["value"]
        == settings["log_problems"]["stored"]
        == AWKWARD
    )
    assert {name for name, each in settings.items() if each["needs_restart"]} == {
        "threads",
        "log_problems",
    }


def test_settings_that_have_no_effect_say_why(user):
    del user.env["TILEWAVE_DEVICE"]
    with serving(user.env) as server:

        def inert(**changes):
            return {
                name for name, each in server.settings(changes=changes).items() if each["inert"]
            }

        assert inert() == {"force_guess"}
        assert inert(find_mode="hybrid") == {"benchmark", "guess"}
        assert inert(device="cpu", benchmark="on") == {"allow_tf32", "self_check"}
        assert inert(deterministic="on") > {"find_mode", "find_enforce", "guess"}
        for profile in server.call("settings")["profiles"]:
            assert not any(
                each["fault"] for each in server.settings(changes=profile["values"]).values()
            )


def test_solver_families_have_their_types(server):
    support = server.call("solvers")
    assert set(support["devices"]["cpu"]) == set(support["families"])
    assert support["devices"]["cpu"]["winograd"] == ["f32", "f16", "bf16"]
    assert support["devices"]["cpu"]["tiled"] == ["f32", "f16", "bf16", "e4m3"]


def test_variables_are_exported_with_each_shells_quoting(user):
    values = {"MIOPEN_USER_DB_PATH": AWKWARD, "MIOPEN_FIND_MODE": "9", "HIP_PATH": "a\nrm b"}
    with serving(user.env | {"ROCBLAS_LAYER": "2"}) as server:
        answer = server.call("variables", values=values)
        assert "unknown variable" in server.call("variables", 400, values={"A;B": "1"})["error"]
    assert {each["name"] for each in answer["variables"] if each["fault"]} == {
        "MIOPEN_FIND_MODE",
        "HIP_PATH",
    }
    scripts = answer["scripts"]
    show = 'printf %s "$MIOPEN_USER_DB_PATH${ROCBLAS_LAYER-}"'
    assert (
        output_of("sh", "-c", scripts["sh"] + show, env={"ROCBLAS_LAYER": "2", "PATH": "/bin"})
        == AWKWARD
    )
    assert scripts["powershell"].splitlines() == [
        "$env:MIOPEN_USER_DB_PATH = 'C:\\it''s \"a\" & $HOME `b` %PATH% ^ ! ‘‘é’’ \\'",
        "$env:ROCBLAS_LAYER = $null",
    ]
    assert scripts["cmd"].split("\r\n") == [
        "chcp 65001 >nul",
        'set "MIOPEN_USER_DB_PATH=' + AWKWARD.replace("%", "%%") + '"',
        'set "ROCBLAS_LAYER="',
        "",
    ]


def test_variables_get_the_doctors_warnings(server):
    families = ("DIRECT", "GEMM", "IMPLICIT_GEMM", "WINOGRAD", "FFT")
    answer = server.call(
        "variables", values={f"MIOPEN_DEBUG_CONV_{each}": "0" for each in families}
    )
    assert any("no convolution at all" in each["text"] for each in answer["findings"])
    inert = {each["name"]: each["inert"] for each in answer["variables"]}
    assert inert["MIOPEN_DEBUG_AMD_WINOGRAD_3X3"] == "MIOPEN_DEBUG_CONV_WINOGRAD is off"


def test_pasted_text_is_tuned_and_its_records_are_listed_and_cleared(server, user):
    progress = server.tune(f"\ufeff{LAYER}\r\nsome noise\r\nmatmul m=x\r\n{PRODUCT}")
    assert (progress["state"], progress["total"]) == ("failed", 2)
    assert progress["messages"].startswith("line 3: ")
    layer = progress["results"][0]
    times = [each["ms"] for each in layer["timings"]]
    assert len(times) > 1
    assert times == sorted(times)
    assert {key: layer[key] for key in ("solver", "configuration", "ms")} in layer["timings"]
    assert server.tune(LAYER)["results"][0]["timings"] == []
    assert server.tune(LAYER, again=True)["results"][0]["timings"]

    found = server.call("database", search="MATMUL m=8")
    assert (found["total"], [each["problem"][:6] for each in found["records"]]) == (2, ["matmul"])
    assert server.call("database/clear", stale=True) == {"deleted": 0}
    assert server.call("database/clear") == {"deleted": 2}
    assert user.records() == []


def test_pasted_text_is_never_a_file_name_or_a_flag(server, tmp_path):
    (tmp_path / "log").write_text(PRODUCT)
    for text in (str(tmp_path / "log"), "--help"):
        assert "found no problems" in server.tune(text)["messages"]
    many = "\n".join(f"matmul m={m} n=8 k=8" for m in range(1, 1002))
    assert "at most 1000 problems" in server.tune(many)["messages"]


def test_a_search_can_be_cancelled_and_keeps_what_it_finished(server, user):
    server.call("tuning/start", text=f"{PRODUCT}\n{SLOW_LAYERS}")
    assert "already running" in server.call("tuning/start", 409, text=PRODUCT)["error"]
    server.progress_when(lambda progress: progress["results"])
    server.call("tuning/cancel")
    progress = server.progress_when(lambda progress: progress["state"] == "cancelled")
    assert 1 <= len(progress["results"]) <= len(user.records()) < progress["total"]
    server.call("tuning/start", text=SLOW_LAYERS)  # The server must still stop at Ctrl-C.
