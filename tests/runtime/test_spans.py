"""Lists of true spans, and the counting of events against them."""

import numpy as np
import pytest

from pgc_core import InputError
from pgc_runtime.data.spans import read_spans
from pgc_runtime.evaluation.counting import Figures, match
from pgc_runtime.evaluation.metrics import most_expected

WANTED = [("a person", (1.5, 62.25)), ("dog, big", (3700.0, 3700.0))]


def spans_in(tmp_path, text):
    (path := tmp_path / "spans.csv").write_bytes(text.encode())
    return read_spans(path)


@pytest.mark.parametrize(
    "text",
    [
        'label,start,end\na person,1.5,62.25\n"dog, big",3700,3700',
        "\ufeffDoor\r\n\r\nStart Time;Stop;Class\r\n1,5;62,25;a person\r\n;;\r\n3700;3700;dog, big",
        "onset\toffset\tevent_label\n0:01.5\t1:02.25\ta person\n1:01:40\t01:01:40,0\tdog, big\n",
        "label|start (s)|duration\na person|1.5 s|60.75s\ndog, big|3.7E+03|0\n",
        "1.500000\t62.250000\ta person\n\\\t100.0\t2000.0\n3700.000000\t3700.000000\tdog, big\n",
        "1,500000\t62,250000\ta person\r3700,000000\t3700,000000\tdog, big\r",
        '2 June, door\n1.5,62.25,a person,,\n3700,3700,"dog, big"\n',
        "1.5, 62.25, a person\n3700, 3700, dog, big\n",
        "1,5 62,25 a person\n3700  3700  dog, big\n",
    ],
)
def test_every_spelling_gives_the_same_spans(tmp_path, text):
    assert [(x.label, x.times) for x in spans_in(tmp_path, text)] == WANTED


def test_any_time_reads_back_as_seconds_and_as_a_clock(tmp_path):
    times = np.random.default_rng(0).integers(10**7, size=200) / 100
    lines = [f"{x}\t{x // 3600:.0f}:{x // 60 % 60:02.0f}:{x % 60 + 0.001:06.3f}\ta" for x in times]
    found = [x.times for x in spans_in(tmp_path, "\n".join(lines))]
    np.testing.assert_allclose(found, np.c_[times, times + 0.001])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label,start,end\ncat,5,3", "line 2: it ends at 3, before its start at 5"),
        ("label,start,end\ncat,5,", "line 2: the end is missing"),
        ("label,start,end\ncat,-1,3", "the start is '-1'"),
        ("label,start,end\ncat,nan,3", "the start is 'nan'"),
        ("label,start,end\ncat,1:75,2:00", "the start is '1:75'"),
        ('label,start,end\ncat,900,"1,250"', "may be 1.250 or 1250 seconds"),
        ("file,label,start,end\na.mp4,cat,1,2\n,cat,3,4", "line 3: the row names no file"),
        ("1\tx\tcat\n3\t4\tcat", "line 1: expected a start, an end and a label"),
        ("n/a\t2\tcat\n3\t4\tcat", "line 1: expected a start, an end and a label"),
        ("1\t2\tcat\nthree\t4\tcat", "line 2: expected a start, an end and a label"),
        ("what,when\ncat,noon", "no list of spans"),
    ],
)
def test_a_doubtful_row_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        spans_in(tmp_path, text)


def test_a_worked_example():
    events = [(10.5, 14, 11), (16, 22, 16.5), (49, 49.5, 49.4), (70, 72, 70.5), (88, 92, 89)]
    found = match(events, [(10, 20), (30, 40), (50, 50)], [(90, 100)], 100, leeway=1)
    x = Figures.of("cat", 0.8, found.counts)
    assert (found.missed.tolist(), found.false.tolist()) == ([[30, 40]], [[70, 72]])
    assert (x.visits, x.found, x.time_covered, x.events_per_visit) == (3, 2, 37.5, 1.5)
    assert (x.median_delay, x.longest_delay, x.false_events_per_hour) == (0.5, 1, 40)
    assert x.empty_time_covered == pytest.approx(100 * (1 + 2 + 2) / (90 - 12 - 12 - 2), abs=1e-3)


@pytest.mark.parametrize("seed", range(40))
def test_counts_agree_with_a_count_second_by_second(seed):
    rng = np.random.default_rng(seed)
    starts = [rng.integers(90, size=rng.integers(6)) for _ in range(3)]
    events, visits, unlabelled = (np.c_[x, x + rng.integers(11, size=len(x))] for x in starts)

    def inside(spans, times, wider=0):
        return ((spans[:, :1] - wider <= times) & (times <= spans[:, 1:] + wider)).any(axis=0)

    ticks, middles = np.arange(101), np.arange(100) + 0.5
    on, present = inside(events, middles), inside(visits, middles)
    empty = ~inside(visits, middles, 2) & ~inside(unlabelled, middles)
    excused = inside(visits, ticks, 2) | inside(unlabelled, ticks)
    found = [(inside(x[None], ticks, 2) & inside(events, ticks)).any() for x in visits]
    counts = match(events[:, [0, 1, 0]], visits, unlabelled, 100, leeway=2).counts
    assert len(counts.delays) == sum(found)
    assert counts.false_events == sum(not excused[start : end + 1].any() for start, end in events)
    assert (counts.visit_seconds, counts.covered_seconds) == (present.sum(), (on & present).sum())
    assert (counts.empty_seconds, counts.overrun_seconds) == (empty.sum(), (on & empty).sum())


def test_the_bound_on_a_rate_is_poissons():
    exact = {0: 2.996, 1: 4.744, 10: 16.962, 100: 118.079}
    assert [most_expected(x) for x in exact] == pytest.approx(list(exact.values()), rel=0.01)
