import json
import math

import pytest

from tests.fleet import baselines, measures, report, traces
from tests.fleet.__main__ import main
from tests.fleet.replay import replay
from tests.fleet.scenario import Fault, Job, Scenario
from tests.fleet.traces import DAY, TraceError

HEADER = "job_id,submission_time,duration,num_gpu\n"
# On two nodes, `large` waits for `first`, and `small` would fit beside that.
JOBS = [Job("first", 0, 990, 8), Job("large", 100, 990, 16), Job("small", 200, 1990, 8)]
THREE = Scenario(2, JOBS, startup=10)


def saved(tmp_path, content):
    path = tmp_path / "trace"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def events(*rows):
    keys = "node_id", "event_time", "event_type"
    return json.dumps([dict(zip(keys, (n, t, f"fault_{k}"), strict=True)) for n, t, k in rows])


@pytest.mark.parametrize(("start", "ending"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_jobs_are_read_in_the_order_of_submission(tmp_path, start, ending):
    text = ending.join(["num_gpu,duration,submission_time", "12,5,30", "", "1,7.5,20", ",,", ""])
    jobs = traces.read_jobs(saved(tmp_path, start + text))
    assert [(j.submitted, j.duration, j.pods, j.size) for j in traces.window(jobs, 0, 9)] == [
        (0, 7.5, 1, 1),
        (10, 5, 2, 16),
    ]


def test_overlapping_faults_are_one_and_the_worst_server_is_node_0(tmp_path):
    text = events(
        *(("a", day, kind) for day, kind in ((1, "start"), (2, "start"), (3, "end"), (4, "end"))),
        *(("b", day, kind) for day, kind in ((5, "start"), (6, "end"), (7, "start"))),
    )
    assert traces.read_faults(saved(tmp_path, "\ufeff" + text)) == [
        (1, DAY, 4 * DAY),
        (0, 5 * DAY, 6 * DAY),
        (0, 7 * DAY, math.inf),
    ]


@pytest.mark.parametrize(
    ("read", "content", "words"),
    [
        (traces.read_jobs, "", "the first line must name"),
        (traces.read_jobs, HEADER, "has no jobs"),
        (traces.read_jobs, HEADER.encode("utf-16"), "is not UTF-8"),
        (traces.read_jobs, HEADER + "a,1,2", "line 2: has 3 values for 4 columns"),
        (traces.read_jobs, HEADER + "a,1,nan,8", "line 2: duration is 'nan'"),
        (traces.read_jobs, HEADER + "a,1,2,0.5", "line 2: num_gpu is 0.5"),
        (traces.read_faults, "[", "line 1: is not JSON"),
        (traces.read_faults, "{}", "must be a list"),
        (traces.read_faults, "[1]", "event 1: must be an object"),
        (traces.read_faults, events(("a", 1, "begin")), "event_type is 'fault_begin'"),
        (traces.read_faults, events(("a", -1, "start")), "event_time is -1"),
        (traces.read_faults, events(("a", 1, "end")), "has not started"),
    ],
)
def test_a_bad_trace_says_where_and_why(tmp_path, read, content, words):
    with pytest.raises(TraceError, match=words):
        read(saved(tmp_path, content))


def test_a_made_up_trace_follows_from_its_seed():
    for make, *sizes in (traces.made_up_jobs, 9, 4), (traces.made_up_faults, 4, 90 * DAY):
        assert make(1, *sizes) == make(1, *sizes) != make(2, *sizes)


def test_the_plain_queues_on_a_case_worked_out_by_hand():
    fifo, greedy = baselines.fifo(THREE), baselines.greedy(THREE)
    assert measures.waits(fifo, JOBS) == {8: [0, 1800], 16: [900]}
    assert measures.waits(greedy, JOBS) == {8: [0, 0], 16: [2100]}
    # Jobs wait from 100 to 2000 under FIFO, and from 100 to 2200 under greedy.
    assert measures.share(fifo, "running", backlog=True) == (8 * 900 + 16 * 990) / (16 * 1900)
    assert measures.share(greedy, "running", backlog=True) == 8 * (900 + 1990) / (16 * 2100)
    assert measures.share(fifo, "reserved") == 8 * 900 / (16 * 4000)


def test_a_plain_queue_restarts_a_job_once_it_has_a_node_again():
    jobs, faults = [Job("run", 0, 1000, 16), Job("other", 0, 5000, 8)], [Fault(0, 160, 500)]
    scenario = Scenario(2, jobs, faults)
    (fifo,), (greedy,) = (queue(scenario).outages for queue in (baselines.fifo, baselines.greedy))
    # Greedy gives the other node away at 250, when the run's pods have gone.
    assert (fifo.start, fifo.running, greedy.running) == (160, 560, 250 + 5060 + 60)
    assert baselines.fifo(scenario).started["other"] == 560 + 900


def test_gangop_is_measured_like_the_plain_queues_whether_or_not_its_waits_are_worded():
    greedy = baselines.greedy(THREE)
    for record in replay(THREE), replay(THREE, worded=True):
        assert record.started == pytest.approx(greedy.started, abs=1)
        for field in "running", "bound":
            share = measures.share(record, field)
            assert share == pytest.approx(measures.share(greedy, field), abs=0.002)
        # `small` has passed `large`, so the other node is kept for its first 30 minutes.
        kept = 8 * (200 + 1800 - 1000) / (16 * 3200)
        assert measures.share(record, "reserved") == pytest.approx(kept, abs=0.002)


def test_a_miss_is_reported_as_a_miss():
    fifo, greedy = baselines.fifo(THREE), baselines.greedy(THREE)
    rows = report.queue_targets({"gangop": greedy, "FIFO": fifo, "greedy": fifo}, JOBS)
    assert [row[-1] for row in rows] == ["MISSED", "MISSED by 20 min", "met", "met"]


def test_the_command_refuses_a_job_that_could_never_start(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["--jobs", str(saved(tmp_path, HEADER + "a,0,9,24")), "--nodes", "2"])
    assert "needs 3 nodes" in capsys.readouterr().err


def test_a_run_with_a_spare_is_bound_again_at_once_and_one_without_waits_for_a_job():
    run, other = Job("run", 0, math.inf, 16), Job("other", 30, 2000, 8)
    figures = []
    for spares in 1, 0:
        scenario = Scenario(3, [run._replace(spares=spares), other], [Fault(0, 500, DAY)], end=3000)
        (outage,) = (record := replay(scenario)).outages
        figures.append((outage.running, report.fault_target(record, scenario, "run")[-1]))
    # The node is lost after 60 s, the other rank stops in 30, and a start takes 60.
    assert figures == [(pytest.approx(650, abs=5), "met"), (pytest.approx(2150, abs=5), "-")]


def test_the_command_replays_both_traces_and_prints_every_target(tmp_path, capsys):
    jobs, faults = tmp_path / "jobs.csv", saved(tmp_path, events(("a", 0.5, "start")))
    jobs.write_text(HEADER + "a,0,100000,8\nb,5,100000,8\n")
    main(f"--jobs {jobs} --faults {faults} --nodes 1 --run-nodes 1 --days 1".split())
    _, queue, _, downtimes, targets = capsys.readouterr().out.split("\n\n")
    assert "2 jobs of 8 GPUs" in queue and downtimes.splitlines()[1].startswith("0.50")
    assert targets.endswith("met\n") and "in 1 of 1 faults" in targets
