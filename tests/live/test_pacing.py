import subprocess
from itertools import groupby

import numpy as np
import pytest

from pgc_models import demo
from pgc_runtime import Classifier, Live
from pgc_runtime.capture.pacing import Schedule, Timed
from servers import Server, program, wait_for, web_server


def released(packets, **options):
    """Map (arrival, track, time) in order of arrival to the times of release, on a false clock."""
    schedule, times, now, added = Schedule(**{"is_recorded": False} | options), {}, 0.0, 0
    while len(times) < len(packets):
        while added < len(packets) and packets[added][0] <= now:
            schedule.add(Timed(*packets[added][1:], 1), now)
            added += 1
        number, wait = schedule.take(now)
        if number is None:
            now = min(now + wait + 1e-9, packets[added][0] if added < len(packets) else np.inf)
        else:
            times[number] = now
    return np.array([times[number] for number in sorted(times)])


@pytest.mark.parametrize("claimed_rate", [10, 25, 30, 60])
def test_a_steady_link_adds_no_delay_whatever_its_clock_says(claimed_rate):
    arrivals = np.maximum(np.arange(600) / 30, 2)  # after a backlog from opening
    packets = [(x, 0, index / claimed_rate) for index, x in enumerate(arrivals)]
    assert (released(packets) - arrivals)[arrivals > 3].max() < 1e-6


def test_the_delay_from_one_stall_is_shed():
    arrivals = np.arange(600) / 30
    arrivals[150:195] = arrivals[195]
    delays = released([(x, 0, index / 30) for index, x in enumerate(arrivals)]) - arrivals
    assert delays[arrivals > 12].max() < 1e-6


@pytest.mark.parametrize("segment", [0.5, 2, 6])
def test_bursts_are_spread_out_with_their_tracks_in_step(segment):
    count, jitter = round(10 * segment), np.random.default_rng(0).uniform(0, 0.1, 100)
    packets = [
        (segment * burst + jitter[burst], track, segment * burst + index / 10)
        for burst in range(100)
        for track in (0, 1)
        for index in range(count)
    ]
    times, (arrivals, tracks, _) = released(packets), np.array(packets).T
    assert 0.09 < np.diff(times[tracks == 0]).min() < np.diff(times[tracks == 0]).max() < 0.35
    np.testing.assert_allclose(times[tracks == 0], times[tracks == 1], atol=1e-6)
    assert (times - arrivals).max() < segment + 0.2


def test_a_recording_keeps_its_own_times():
    packets = [(index / 1000, 0, 7 + index / 10) for index in range(3000)]
    np.testing.assert_allclose(released(packets, is_recorded=True), np.arange(3000) / 10, atol=1e-6)


def test_a_file_over_http_is_played_once_in_real_time(demo_bundle, video, tmp_path):
    copy = ["-t", "2", "-i", video, "-c", "copy", "-movflags", "faststart", tmp_path / "a.mp4"]
    subprocess.run([program("ffmpeg"), "-v", "error", *copy], check=True)
    with web_server(tmp_path) as url:
        results = list(Live(Classifier(demo_bundle), f"{url}/a.mp4"))
    assert results[-1].time > 1.8
    assert 45 <= len(results) + results[-1].dropped_frames <= 55


def test_live_hls_shows_every_digit_and_no_sensor_goes_down(demo_bundle, tmp_path):
    coding = ["-r", 10, "-c:v", "libx264", "-preset", "ultrafast", "-threads", 1, "-g", 10]
    hls = ["-hls_time", 3, "-hls_flags", "temp_file", "-hls_segment_type", "fmp4", "live.m3u8"]
    publisher, statuses, seen = Server(tmp_path), [], []
    publisher.spawn("ffmpeg", "-re", "-i", demo.VIDEO, *coding, *hls)
    try:
        wait_for((tmp_path / "live.m3u8").exists)
        with web_server(tmp_path) as url:
            live = Live(Classifier(demo_bundle), f"{url}/live.m3u8", on_status=statuses.append)
            for result in live:
                seen.append(result)
                if len(seen) + result.dropped_frames > 70:
                    break
    finally:
        publisher.stop()
    assert all(x.up for x in statuses)
    assert len(seen) > 2 * seen[-1].dropped_frames
    labels = iter(x.label for x in seen)
    assert all(digit in labels for digit, _ in groupby(demo.video_labels()[:6]))
