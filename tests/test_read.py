"""`gputap.load`: any way of saving a trace reads the same, and damage costs only the damaged event."""

import codecs
import gzip
import json
import os
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gputap
from gputap.trace.nesting import covered_time
from gputap.trace.table import GPU_WORK
from tests.support.samples import EPOCH_US, SAMPLES, event, needs_samples, save, sound_trace

seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)
TEXT = json.dumps(sound_trace(), indent=2).encode()


def rows(trace):
    return trace.events.drop_columns("args").to_pylist()


def codes(trace):
    return [(finding.code, finding.events) for finding in trace.findings]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("read") / "trace.json"
    return lambda trace, **options: gputap.load(save(path, trace, **options))


def test_the_table(load):
    trace = load(TEXT)
    assert rows(trace)[2] == {
        "cat": "kernel",
        "name": "gemm",
        "pid": 0,
        "tid": 7,
        "ts": (EPOCH_US + 120) * 1000,
        "dur": 40_000,
        "external_id": 1,
        "correlation": 1,
        "device": 0,
        "stream": 7,
    }
    assert json.loads(trace.events["args"][2].as_py())["grid"] == [20, 2, 1]
    assert (len(rows(trace)), trace.metadata["traceName"], trace.findings) == (9, "sample", [])


SAVED_AS = {
    "gzip under a plain name": gzip.compress(TEXT),
    "gzip in two members, padded": gzip.compress(TEXT[:1]) + gzip.compress(TEXT[1:]) + bytes(50),
    "BOM and CRLF": codecs.BOM_UTF8 + TEXT.replace(b"\n", b"\r\n"),
    "UTF-16": TEXT.decode().encode("utf-16"),
    "one line": json.dumps(sound_trace(), separators=(",", ":")).encode(),
    "sorted keys and tabs": json.dumps(sound_trace(), sort_keys=True, indent="\t").encode(),
    "a bare array": json.dumps(sound_trace()["traceEvents"]).encode(),
    "a bare array left open": json.dumps(sound_trace()["traceEvents"]).encode()[:-1] + b",\n",
    "quoted numbers": json.dumps(json.loads(TEXT, parse_int=str)).encode(),
    "every number with a point": json.dumps(json.loads(TEXT, parse_int=float)).encode(),
    "exponents": TEXT.replace(b'"dur": 40', b'"dur": 4.0e1'),
    "2021's names": TEXT.replace(b'"kernel"', b'"Kernel"')
    .replace(b'"cpu_op"', b'"Operator"')
    .replace(b'"tid": 7', b'"tid": "stream 7"')
    .replace(b"External", b"external"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_however_it_was_saved(load, form):
    expected = rows(load(TEXT))
    assert (rows(trace := load(SAVED_AS[form])), trace.findings) == (expected, [])


@seeded
@given(st.integers(0, 2 * 10**18), st.integers(0, 10**12), st.booleans())
def test_times_are_exact(load, start, length, has_base):
    base = start // 10**15 * 10**15 * has_base
    times = '"ts":{}.{:03},"dur":{}.{:03}'.format(*divmod(start - base, 1000), *divmod(length, 1000))
    (row,) = rows(load(f'{{"traceEvents":[{{"ph":"X",{times}}}],"baseTimeNanoseconds":{base}}}'.encode()))
    assert (row["ts"], row["dur"]) == (start, length)


def test_begin_and_end_events_are_paired(load):
    edges = [("E", 1, "x"), ("B", 2, "outer"), ("B", 3, "inner"), ("E", 9, None), ("E", 5, None), ("B", 10, "open")]
    trace = load([{"ph": phase, "ts": time, "name": name, "pid": "host", "tid": 1} for phase, time, name in edges])
    assert {(row["name"], row["ts"], row["dur"]) for row in rows(trace)} == {
        ("outer", 2000, 7000),
        ("inner", 3000, 2000),
    }
    assert codes(trace) == [("unpaired", 2)]
    assert trace.process_names[rows(trace)[0]["pid"]][0] == "host"


TRICKY = st.sampled_from(['},{"ph":"X"}', "]}", '\\"', '"name": ']) | st.text(max_size=8)
VALUES = st.recursive(
    TRICKY | st.integers(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["ph", "name", "x"]), inner),
    max_leaves=6,
)


@seeded
@given(
    st.lists(st.tuples(TRICKY, VALUES), min_size=1, max_size=4), st.sampled_from([None, 1]), st.sampled_from([1, 60])
)
def test_nothing_inside_an_event_is_taken_for_its_end(load, contents, indent, repeats):
    events = [event("cpu_op", name, 1, 1, value=value) for name, value in contents] * repeats
    trace = load({"before": contents, "traceEvents": events, "after": contents}, indent=indent, ensure_ascii=False)
    assert trace.findings == [] and trace.metadata["after"] == json.loads(json.dumps(contents))
    assert trace.events["name"].to_pylist() == [each["name"] for each in events]
    assert list(map(json.loads, trace.events["args"].to_pylist())) == [each["args"] for each in events]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("sound", "damaged", "name"),
    [
        (b'"aten::mm"', b'"say "hi" to C:\\temp\\x"', 'say "hi" to C:\\temp\\x'),
        (b'"aten::mm"', b'"5" nails"', '5" nails'),
        (b'"aten::mm"', b'"two\nlines"', "two\nlines"),
        (b'"aten::mm"', b'"caf\xe9"', "caf\ufffd"),
        (b'"aten::mm"', b'"half \\ud83d"', "half \ufffd"),
        (b'"External id": 1', b'"rate": -inf, "sizes": [NaN, 1,], "External id": 1', "aten::mm"),
        (b'"External id": 1', b'"group": , "External id": 1,', "aten::mm"),
    ],
)
def test_damage_that_can_be_mended(load, sound, damaged, name, indent):
    expected = rows(load(TEXT))
    expected[0]["name"] = name
    trace = load(json.dumps(sound_trace(), indent=indent).encode().replace(sound, damaged, 1))
    assert (rows(trace), codes(trace)) == (expected, [("invalid-json", 1)])


def test_damage_outside_the_events(load):
    trace = load(TEXT.replace(b'"sample"', b'"C:\\users\\me"').replace(b": 10\n", b": nan\n"))
    assert trace.metadata == {"deviceProperties": [{"id": 0, "numSms": None}], "traceName": "C:\\users\\me"}
    assert (len(rows(trace)), codes(trace)) == (9, [("invalid-json", 2)])


@seeded
@given(
    st.integers(0, 11),
    st.integers(1, 200),
    st.integers(0, 30),
    st.text('{}[]",: \\x\0', max_size=4),
    st.sampled_from([None, 2]),
)
def test_any_damage_costs_only_that_event(load, index, at, removed, added, indent):
    events = sound_trace(4)["traceEvents"]
    texts = [json.dumps(each, indent=indent) for each in events]
    at = min(at, len(texts[index]) - 2)
    texts[index] = texts[index][:at] + added + texts[index][at:-1][removed:] + "}"
    trace = load(('{"traceEvents": [' + ",\n".join(texts) + '], "last": 1}').encode())
    others = rows(load([each for number, each in enumerate(events) if number != index]))
    survivors = rows(trace)
    assert all(row in survivors for row in others) and trace.metadata == {"last": 1}
    try:
        json.loads(texts[index])
    except ValueError:
        assert trace.findings


@pytest.mark.parametrize("padding", [b"", bytes(3000)])
def test_a_cut_anywhere_keeps_every_whole_event(load, padding):
    ends = [TEXT.index(b"\n    }", at) + 6 for at in range(len(TEXT)) if TEXT.startswith(b'"ph": "X"', at)]
    for cut in range(TEXT.index(b'"ph"'), len(TEXT), 11):
        trace = load(TEXT[:cut] + padding)
        assert (len(rows(trace)), codes(trace)) == (sum(end <= cut for end in ends), [("truncated", 1)]), cut


def test_a_large_file_with_damage_in_it(load):
    text = json.dumps(sound_trace(8000)).encode().replace(b'"correlation": 4321,', b'"correlation": 4321 x[{,', 1)
    packed = gzip.compress(text, 1)
    assert (len(rows(trace := load(packed))), codes(trace)) == (24000 - 1, [("invalid-json", 1)])
    assert 6000 < len(rows(trace := load(packed[: len(packed) // 3]))) < 10000 and codes(trace) == [("truncated", 1)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"step,loss\n1,0.5\n", "does not begin"),
        (b'{"name": "a package"}', "traceEvents"),
        (b"[1, 2, 3]", "no event"),
        (b'[{"id": 1}]', '"ph"'),
        (b"[INFO] starting\n[INFO] done\n", "not a trace"),
        (TEXT + TEXT, "more follows"),
        (b"PK\3\4", "zip"),
        (b"[" * 100_000, "100 levels"),
        (b'[{"name": "' + b"x" * (17 << 20) + b'"}]', "16 MiB"),
        (gzip.compress(b"[" + b" " * (200 << 20)), "200 times"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_trace_is_refused(load, content, cause):
    with pytest.raises(gputap.GputapError, match=cause):
        load(content)


def test_a_pipe_or_a_missing_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in ("pipe", "not a file"), ("missing", "No such file"):
        with pytest.raises(gputap.GputapError, match=cause):
            gputap.load(tmp_path / name)


@needs_samples
@pytest.mark.parametrize("expected", sorted(SAMPLES.glob("traces/*/expected.json")), ids=lambda path: path.parent.name)
def test_real_traces(expected):
    for name, figures in json.loads(expected.read_text())["plain"].items():
        trace = gputap.load(expected.with_name(name))
        assert (trace.events.num_rows, trace.findings) == (figures["events_by_phase"]["X"], [])
        assert Counter(trace.events["cat"].to_pylist())["kernel"] == figures["gpu_kernel_count"]
        start, length = (trace.numbers(column)[trace.is_in(GPU_WORK)] for column in ("ts", "dur"))
        assert covered_time(start, start + length) == round(figures["gpu_busy_union_us"] * 1000)
