import numpy as np
import pandas as pd
import pytest

import pymc_bnp as bnp

TIMES, NODES = [0.0, 0.1, 0.1, 0.3, 0.7], ["a", "b", "b", "a", "b"]
COUNTS = np.zeros((8, 2), int)
COUNTS[[0, 3], 0], COUNTS[[1, 7], 1] = 1, [2, 1]
TABLE = pd.DataFrame({"time": TIMES, "node": NODES})
STAMPS = pd.Timestamp("2024-03-31 00:40", tz="UTC") + pd.to_timedelta([0, 10, 10, 30, 70], "min")


@pytest.mark.parametrize(
    "events",
    [
        TABLE,
        TABLE.iloc[[4, 2, 0, 3, 1]],
        TABLE.set_index("time"),
        TABLE.astype({"time": "float32", "node": "category"}),
        TABLE.astype(str),
        TABLE.to_xarray(),
        TABLE.to_dict("list"),
        {"a": [0.3, 0.0], "b": np.array([0.1, 0.7, 0.1])},
        [[0.3, 0.0], pd.Series([0.1, 0.7, 0.1])],
    ],
)
def test_every_form_gives_the_same_counts(events):
    counts = bnp.bin_events(events, 0.1)
    assert counts.dims == ("time", "node") and counts.attrs["dt"] == 0.1
    np.testing.assert_array_equal(counts, COUNTS)


@pytest.mark.parametrize(
    "times",
    [
        STAMPS,
        STAMPS.tz_convert("Europe/Berlin"),  # The clocks go forward in the middle.
        STAMPS.tz_convert("Europe/Berlin").astype(str),
        STAMPS.tz_localize(None).as_unit("s"),
        STAMPS.strftime("%b %d %Y %H:%M"),
        list(STAMPS.to_pydatetime()),
        STAMPS - STAMPS[0],
    ],
)
def test_timestamps_and_durations(times):
    counts = bnp.bin_events(TABLE.assign(time=times), "10min")
    np.testing.assert_array_equal(counts, COUNTS)
    assert counts.attrs["dt"] == 600


def test_silent_nodes_and_a_window():
    before = TABLE.copy()
    counts = bnp.bin_events(TABLE, 0.1, nodes=["b", "quiet", "a"], start=0.1, stop=0.7)
    assert counts["node"].values.tolist() == ["b", "quiet", "a"]
    np.testing.assert_array_equal(counts.sel(node=["a", "b"]), COUNTS[1:7])
    assert counts.sel(node="quiet").sum() == 0
    assert bnp.bin_events([[0.5], []], 1).values.tolist() == [[1, 0]]
    pd.testing.assert_frame_equal(TABLE, before)


def test_trials_of_unequal_length():
    table = pd.concat([TABLE[:2].assign(run="y"), TABLE.assign(run="x")])
    counts = bnp.bin_events(table, 0.1, trial="run")
    assert counts["trial"].values.tolist() == ["x"] * 8 + ["y"] * 2
    lists = [{"a": [0, 0.3], "b": [0.1, 0.1, 0.7]}, {"b": [0.1], "a": [0]}]
    np.testing.assert_array_equal(bnp.bin_events(lists, 0.1), counts)
    padded = bnp.bin_events(table, 0.1, trial="run", start=0, stop={"x": 1, "y": 0.2, "z": 0.3})
    assert padded["trial"].values.tolist() == ["x"] * 10 + ["y"] * 2 + ["z"] * 3


@pytest.mark.parametrize(
    ("events", "width", "options", "message"),
    [
        (TABLE, 1e-12, {}, "gives 7e.11 bins"),
        (TABLE, 1e-320, {}, "limits are"),
        (TABLE.assign(time=STAMPS), "1ns", {}, "limits are"),
        (TABLE, 0, {}, "bin_width must be positive"),
        (TABLE, "1s", {}, "times are numbers"),
        (TABLE.assign(time=STAMPS), 5, {}, "duration such as"),
        (TABLE.assign(time=STAMPS), "5", {}, "duration such as"),
        (TABLE.assign(time=[0, 1, None, 2, 3]), 1, {}, "missing.*row 2"),
        (TABLE.assign(time=[0, 1, np.inf, 2, 3]), 1, {}, "finite"),
        (TABLE.assign(time=["0", "1", "soon", "2", "3"]), 1, {}, "'soon'"),
        (TABLE.assign(time="01/02/2024"), "1D", {}, "without guessing"),
        (TABLE.assign(time=["2024-01-01 10:00Z"] + ["2024-01-01 10:00"] * 4), "1h", {}, "zone"),
        (TABLE.assign(node=["a", None, "b", "a", "b"]), 1, {}, "node label is missing"),
        (TABLE, 1, {"time": "when"}, "column 'when'"),
        (TABLE, 1, {"nodes": ["a"]}, "node 'b'"),
        (TABLE, 1, {"start": 2, "stop": 1}, "before stop"),
        ([0.1, 0.2], 1, {}, "list of times"),
        (TABLE[:0], 1, {}, "empty"),
    ],
)
def test_bad_input(events, width, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bnp.bin_events(events, width, **options)
