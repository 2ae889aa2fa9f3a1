"""Logs as people have them."""

import subprocess

import pytest

from support import shared_file, tilewave

COMMAND = "conv -n 2 -c 4 -H 9 -W 8 -k 6 -y 3 -x 3 -p 1 -q 0 -u 1 -v 2 -g 2 -F 1"
PROBLEM = "conv dtype=f32 input=2x4x9x8 weight=6x2x3x3 pad=1x0 stride=1x2 groups=2"
LOG = f"""Loading the model: naïve attention is used
MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver {COMMAND}
# matmul m=1 n=1 k=1
attention please
matmul m=2 n=3 k=4

{PROBLEM}"""


def explain(content):
    return tilewave(
        "explain", "--json", "-", stdin=content.encode() if isinstance(content, str) else content
    )


def problems(content):
    return [record["problem"] for record in explain(content).records]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(mark, f"utf-{form}") for mark in ("", "\ufeff") for form in ("8", "16-le", "16-be")]
    + [("", "cp1252")],
)
def test_every_encoding_reads_alike(newline, mark, encoding):
    result = explain((mark + LOG.replace("\n", newline)).encode(encoding))
    found = [(record["problem"], record["count"]) for record in result.records]
    assert found == [(PROBLEM, 2), ("matmul dtype=f32 m=2 n=3 k=4", 1)]
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    "line",
    [
        COMMAND,
        f'"C:\\Program Files\\MIOpenDriver.exe" {COMMAND} -t 1',
        f"  5%|#  | 1/20 [00:01<00:19]MIOpen(HIP): Command [LogCmd] MIOpenDriver {COMMAND}",
        f"\x1b[32m[rank0]\x1b[0m MIOPEN_FIND_MODE=1 ./MIOpenDriver {COMMAND} | tee log",
        f"MIOpenDriver {COMMAND.replace('-k', chr(92) + chr(10) + '  -k')}",
        f"miopenConvolutionForward: ./bin/MIOpenDriver {COMMAND.removesuffix(' -F 1')}",
        "MIOpenDriver CONV --batchsize 9 -n 2 --in_channels 4 --in_h 9 --in_w 8 --out_channels 6 "
        "--pad_h 1 --conv_stride_w 2 --conv_stride_d 0 --group_count 2 --forw 1",
        "4-9-8-3x3-6-9-3-2-1x0-1x2-1x1-0-NCHW-FP32-F_g2=ConvDirect<2-3>:0.1,0,algorithm",
    ],
)
def test_spellings_of_one_problem(line):
    assert problems(line) == [PROBLEM]


def test_a_command_without_a_direction_means_all_three():
    records = explain(COMMAND.removesuffix(" -F 1")).records
    assert [r["direction"] for r in records] == ["forward", "data_gradient", "weight_gradient"]


def test_a_command_keeps_its_rank():
    (record,) = explain("convfp16 -n 1 -c 4 -H 1 -W 50 -k 4 -y 1 -x 3 -F 1").records
    assert (record["input"], record["output"]) == ([1, 4, 1, 50], [1, 4, 1, 48])


def test_a_find_db_key_for_a_gradient_names_the_output_first():
    (record,) = explain("16-4-5-6-3x3x3-8-8-10-12-2-1x1x1-2x2x2-1x1x1-0-NCDHW-BF16-W=").records
    assert (record["input"], record["output"]) == ([2, 8, 8, 10, 12], [2, 16, 4, 5, 6])
    assert (record["direction"], record["dtype"]) == ("weight_gradient", "bf16")


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("matmul m=2 n=3", 2, "k"),
        (f"MIOpenDriver {COMMAND} -n", 2, "-n has no value"),
        (f"MIOpenDriver {COMMAND} -n two", 2, "batchsize"),
        (f"MIOpenDriver {COMMAND} -g 3", 2, "group"),
        (f"MIOpenDriver {COMMAND} --speed 9", 2, "--speed"),
        (f"MIOpenDriver {COMMAND} --pad_val 1", 1, "not supported"),
        ("4-9-8-3x3-6-9-9-2-1x0-1x2-1x1-0-NCHW-FP32-F=", 2, "output"),
        ("MIOpenDriver bnorm -n 2 -c 4", 0, "bnorm"),
    ],
)
def test_a_faulty_line_is_reported_and_the_rest_run(line, status, cause):
    result = tilewave(
        "run", "--json", "-", stdin=f"{COMMAND}\n{line}\nmatmul m=2 n=3 k=4\n".encode()
    )
    assert [record["ok"] for record in result.records] == [True, True]
    assert "line 2: " in result.stderr
    assert cause in result.stderr
    assert result.returncode == status


def test_control_characters_do_not_reach_the_terminal():
    errors = explain("matmul m=\x1b]0;title\x07 n=1 k=1").stderr
    assert "line 1" in errors
    assert errors.strip().isprintable()


def test_too_many_distinct_problems_are_refused():
    result = explain("".join(f"matmul m={m} n=1 k=1\n" for m in range(200_001)))
    assert (result.returncode, result.records) == (2, [])
    assert "limit of 200000" in result.stderr


def test_every_published_command_is_read():
    path = shared_file("problems/miopen-commands.txt")
    commands = [line for line in path.read_text().splitlines() if line.strip() and line[0] != "#"]
    result = tilewave("explain", "--json", path)
    assert result.returncode == 0
    for command in commands:
        assert problems(command), command


@pytest.mark.full
def test_a_gigabyte_reads_in_little_memory():
    block = (LOG + "\n" + "x" * 300 + "\n").encode() * 2048
    repeats = -(-(10**9) // len(block))
    limited = ["bash", "-c", "ulimit -v 100000 && exec tilewave explain -"]
    with subprocess.Popen(limited, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for _ in range(repeats):
            process.stdin.write(block)
        output = process.communicate()[0].decode()
    assert f"count {2 * 2048 * repeats};" in output
