"""`gputap check` and `--repair`."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputap.trace.check_files import check_file, repair_file
from tests.support.perfetto import in_perfetto
from tests.support.processes import gputap
from tests.support.samples import EPOCH_US, SAMPLES, kernel, needs_samples, save, sound_trace
from tests.support.traces import Capture, TraceFile

SINCE_BOOT = 5_000_000_000 - EPOCH_US


def codes(checked, *severities):
    return [finding.code for finding in checked.findings if finding.severity in (severities or ["error"])]


@pytest.fixture
def repaired(tmp_path):
    def repair(trace, *expected):
        before, _, after = repair_file(save(tmp_path / "in.json", trace), tmp_path / "out.json")
        assert (codes(before), codes(after)) == (list(expected), [])
        return TraceFile(tmp_path / "out.json")

    return repair


def moved(by, *categories):
    trace = sound_trace()
    for event in trace["traceEvents"]:
        event["ts"] += by * (event["cat"] in categories)
    return trace


def test_a_sound_trace_is_copied_as_it_is(repaired):
    assert repaired(sound_trace()).top == {**sound_trace(), "gputapRepairs": []}


@pytest.mark.parametrize(
    ("by", "categories"),
    [
        (SINCE_BOOT, ["cpu_op", "cuda_runtime", "ac2g"]),
        (SINCE_BOOT, ["cpu_op"]),
        (SINCE_BOOT, ["kernel"]),
        (SINCE_BOOT, ["cuda_runtime", "ac2g"]),
        (SINCE_BOOT, ["cuda_runtime", "ac2g", "kernel"]),
        (-50_000, ["kernel"]),
    ],
)
def test_clocks_that_disagree(repaired, by, categories):
    trace = repaired(moved(by, *categories), *["clock-mismatch"] * (2 if categories == ["cuda_runtime", "ac2g"] else 1))
    for op, call, flow, work in zip(*[iter(trace.events)] * 4, strict=True):
        assert EPOCH_US < op["ts"] <= call["ts"] == flow["ts"] <= work["ts"] < op["ts"] + 50
    assert "estimated" in trace.top["gputapRepairs"][0]


def test_impossible_values(repaired):
    trace = sound_trace()
    trace["traceEvents"][3]["args"] |= {"blocks per SM": -40, "warps per SM": -80, "est. achieved occupancy %": -102399}
    trace["traceEvents"][7]["args"] |= {"est. achieved occupancy %": 101, "blocks per SM": 1.5}
    trace["traceEvents"][11]["args"] |= {"est. achieved occupancy %": 100}
    trace["traceEvents"].append(kernel(900, -5))
    kernels = repaired(trace, "impossible-value", "impossible-value").slices("kernel")
    keys = "blocks per SM", "warps per SM", "est. achieved occupancy %"
    assert [[each["args"].get(key) for key in keys] for each in kernels] == [
        [4, 8, None],
        [1.5, None, None],
        [None, None, 100],
    ]


@pytest.mark.parametrize("times", [{"ts": 0}, {"ts": None}, {"dur": "long"}, {"ts": 1e30}, {"ts": [1]}])
def test_unusable_times(repaired, times):
    trace = sound_trace()
    trace["traceEvents"].insert(1, kernel(0, 0) | times)
    assert repaired(trace, "bad-timestamp").events == sound_trace()["traceEvents"]


def test_overlapping_kernels_stay_visible(repaired):
    flow = {"cat": "ac2g", "name": "ac2g", "id": 8}
    events = [kernel(0, 10), kernel(8, 7), kernel(9, 20), kernel(8, 0) | flow | {"ph": "f", "bp": "e"}]
    launch = kernel(1, 1) | {"cat": "cuda_runtime", "pid": 9}
    seen = in_perfetto(repaired([*events, launch, launch | flow | {"ph": "s"}]).path)
    assert (seen["slices"]["kernel"], seen["flows"], seen["errors"]) == (3, 1, {})


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.integers(300, 1900), st.integers(0, 20), st.text('{}[]",: \\-9e', max_size=3), st.booleans())
def test_whatever_the_damage_the_repaired_file_is_valid_and_needs_no_second_repair(
    tmp_path_factory, at, removed, added, is_cut
):
    folder, text = tmp_path_factory.mktemp("repair"), json.dumps(sound_trace(4)).encode()
    damaged = save(folder / "in.json", text[:at] + added.encode() + (b"" if is_cut else text[at + removed :]))
    _, _, after = repair_file(damaged, folder / "once.json.gz")
    assert not {"invalid-json", "truncated", "bad-timestamp", "impossible-value"} & set(codes(after))
    assert TraceFile(folder / "once.json.gz").events[0] == sound_trace()["traceEvents"][0]


def test_what_repair_cannot_mend(tmp_path):
    def found(trace):
        return codes(check_file(save(tmp_path / "trace.json", trace)), "error", "warning", "note")

    events = sound_trace()["traceEvents"]
    assert found([]) == found({"traceEvents": [{"ph": "M", "name": "process_name"}]}) == ["empty"]
    assert found([event for event in events if event["cat"] != "kernel"]) == ["no-kernels"]
    assert found(events[:-1]) == ["launch-without-kernel"]
    assert found(moved(-18, "kernel")) == ["kernel-before-launch"]
    assert found([kernel(0, 5, "ncclDevKernel_AllReduce")]) == ["missing-rank"]
    assert gputap("check", save(tmp_path / "empty.json", []), "--repair", tmp_path / "out.json").returncode == 1


def test_the_command(tmp_path):
    folder = tmp_path / "ranks"
    folder.mkdir()
    for rank in 0, 2:
        save(folder / f"{rank}.json", sound_trace() | {"distributedInfo": {"rank": rank, "world_size": 3}})
    done = gputap("check", folder, "--json")
    first, second = json.loads(done.stdout)["files"]
    assert (done.returncode, first["file"], second["findings"]) == (0, str(folder / "0.json"), [])
    assert first["findings"][0].items() >= {"code": "missing-rank", "severity": "note", "count": 1}.items()

    cut = save(folder / "cut\x1b[2J[red].json", json.dumps(sound_trace()).encode()[:-100])
    save(folder / "notes.json", b"hello")
    done = gputap("check", folder)
    assert done.returncode == 1 and all(
        text in done.stdout for text in ("truncated", "not a trace", r"cut\x1b[2J[red]")
    )

    original = cut.read_bytes()
    assert gputap("check", cut, "--repair", tmp_path / "whole.json").returncode == 0
    for output, status, message in (cut, 1, "replaces nothing"), (tmp_path / "no" / "x", 1, "Cannot write"):
        done = gputap("check", cut, "--repair", output)
        assert done.returncode == status and message in done.stderr
    assert gputap("check", folder, "--repair", tmp_path / "x.json").returncode == 2
    assert cut.read_bytes() == original and {path.name for path in tmp_path.iterdir()} == {"ranks", "whole.json"}


def test_our_own_capture_and_torch_profilers_pass(trainer, folders):
    capture = Capture.of(trainer.pid, folders(), "--duration", "50ms").expect_ok()
    trainer.ask("profile", capture.folder / "theirs.json", 1)
    done = gputap("check", capture.folder, "--json")
    assert [file["findings"] for file in json.loads(done.stdout)["files"]] == [[], []]


CASES = {
    **dict.fromkeys(["host_on_boot_clock", "ops_on_boot_clock"], "clock-mismatch"),
    **dict.fromkeys(["bare_inf", "missing_value", "unescaped_quote", "bad_utf8"], "invalid-json"),
    "negative_occupancy": "impossible-value",
    "zero_timestamp": "bad-timestamp",
    "truncated": "truncated",
}


@needs_samples
@pytest.mark.parametrize("path", sorted(SAMPLES.glob("cases/*.json*")), ids=lambda path: path.name)
def test_known_cases(path, tmp_path):
    name = path.name.partition(".")[0]
    before, _, after = repair_file(path, tmp_path / "out.json")
    assert (codes(before), codes(after)) == ([CASES[name]] if name in CASES else [], [])
    if name in CASES:
        trace = TraceFile(tmp_path / "out.json")
        assert (len(trace.events), len(trace.slices("kernel"))) == ((11, 3) if name == "truncated" else (12, 4))
        assert all(0 <= work["ts"] - launch["ts"] < 1000 for work, launch in trace.launched_kernels())
        assert max(event["ts"] for event in trace.events) - min(event["ts"] for event in trace.events) < 1000
        assert {(each["args"]["blocks per SM"], each["args"]["warps per SM"]) for each in trace.slices("kernel")} == {
            (2, 8)
        }


@needs_samples
def test_real_traces_raise_no_error():
    files = sorted(SAMPLES.glob("traces/*/*.gz"))
    assert files and not [code for file in files for code in codes(check_file(file))]
