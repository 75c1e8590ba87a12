"""The whole run: later stages, work that is due by a threshold or the clock, and other ranks."""

import pytest
from builders import judge, result, told
from harness import sources
from paired_scripts import Checked
from staged_scripts import (
    LIBRARY,
    LOADING_ON_A_TPU,
    ON_A_TPU,
    RANKS_ON_A_TPU,
    SCRIPTS,
    WHOLE_RUN_ON_A_TPU,
)

from torchgate.model.snapshot import Location, Phases, Stage


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    library = tmp_path_factory.mktemp("site-packages")
    (library / "fitting.py").write_text(LIBRARY)
    options = {"last_rank": {"ranks": 8}, "rank_product": {"ranks": 4}, "pipeline": {"ranks": 2}}
    options["logs_its_speed"] = {"writes": ["."]}
    options["in_a_library"] = options["library_clock"] = {"env": {"LIBRARY": str(library)}}
    return Checked(tmp_path_factory.mktemp("stages"), SCRIPTS, options=options)


def starts(measured):
    return [each["start"] for each in measured["phases"].get("stages", [])]


def periods(measured):
    return [each["period"] for each in measured["phases"].get("found", [])]


@pytest.mark.xdist_group("stages")
class TestOnAVirtualGpu:
    @pytest.mark.parametrize(
        ("name", "start", "line"),
        [
            ("more_work", 12, "if NEW and n >= 12:"),
            ("unfreezes", 2000, "if self.laps == 2 and NEW:"),
            ("cycles_its_loader", 5000, "if NEW and done >= 5000:"),
            ("over_a_list", 2800, "if NEW and lap > 3:"),
            ("counts_in_its_loader", 2000, "if NEW and self.calls > 2 * 10**3:"),
            ("in_a_function", 6000, "if NEW and lap == 6:"),
            ("in_a_library", 3_000_000, "if lap == self.thaw_at:"),
            ("scheduled", 3000, "if lap in lengths:"),
            ("unfreezes_without_a_loader", 4000, "if NEW and lap >= 4:"),
        ],
    )
    def test_a_dearer_stage_fails_at_its_condition(self, checked, name, start, line):
        assert (starts(checked.before[name]), starts(checked.after[name])) == ([], [start])
        (finding,) = (each for each in checked.failing(name) if each["rule"] == "stage")
        assert f"from step {start:,} on" in finding["message"]
        assert sources(finding)[0] == line

    def test_every_stage_must_fit(self, checked):
        (finding,) = checked.failing("outgrows")
        assert finding["rule"] == "does-not-fit"
        assert "from step 30,000 on" in finding["message"]

    def test_a_length_that_grows_is_averaged_over_the_run(self, checked):
        (finding,) = checked.failing("grows")
        assert finding["current"] / finding["baseline"] == pytest.approx(328 / 128, rel=0.1)

    @pytest.mark.parametrize("name", ["ramps_its_batch", "warms_up"])
    def test_a_run_that_costs_no_more_for_each_sample_passes(self, checked, name):
        assert starts(checked.after[name])
        assert not checked.failing(name)

    def test_the_loop_says_how_long_the_run_is(self, checked):
        lengths = {name: each["phases"].get("length") for name, each in checked.before.items()}
        assert lengths["more_work"] == 100_000
        assert lengths["outgrows"] == 50_000
        assert lengths["warms_up"] == pytest.approx(60_000, abs=2)
        assert lengths["unfreezes"] == lengths["unfreezes_without_a_loader"] == 10_000
        row = checked.row("more_work")
        assert row["throughput"]["run_time"] == pytest.approx(2e5 * row["step_time"], rel=0.05)
        assert row["run_time_before"] == pytest.approx(1e5 * row["step_time"], rel=0.05)

    def test_a_loader_that_starts_again_does_not_end_the_run(self, checked):
        assert checked.before["cycles_its_loader"]["phases"]["length"] == 20_000
        assert checked.before["endless"]["phases"]["length"] == 1000
        assert not checked.after["endless"]["phases"].get("length")

    def test_a_threshold_that_shows_only_at_the_end_leaves_no_part_unseen(self, checked):
        assert not checked.before["keeps_its_best"]["phases"].get("unseen")

    def test_a_counter_of_epochs_may_have_any_name(self, checked):
        assert periods(checked.before["unfreezes"]) == [3000]

    def test_a_threshold_that_moves_on_gives_a_period(self, checked):
        assert [periods(e["when_due"]) for e in (checked.before, checked.after)] == [[5000], [500]]
        assert [each["rule"] for each in checked.failing("when_due")] == ["period"]

    def test_so_does_the_clock(self, checked):
        (period,), cost = periods(own := checked.after["by_the_clock"]), own["cost"]
        assert period * cost["step_time"] == pytest.approx(5, rel=0.02)
        assert [each["rule"] for each in checked.failing("by_the_clock")] == ["period"]

    def test_so_does_the_date(self, checked):
        step = checked.row("by_the_date")["step_time"]
        assert periods(checked.before["by_the_date"]) == [pytest.approx(600 / step, rel=0.01)]
        assert [each["rule"] for each in checked.failing("by_the_date")] == ["period"]

    def test_a_phase_that_compiles_each_time_fails(self, checked):
        (finding,) = checked.failing("compiles")
        assert "has more compiles, 0 → 1" in finding["message"]

    def test_clocks_and_events_follow_the_estimate(self, checked):
        logged = map(float, (checked.project.root / "speedFalse.txt").read_text().split())
        step = checked.before["logs_its_speed"]["cost"]["step_time"]
        assert list(logged) == pytest.approx([step, step], rel=0.1)

    def test_a_librarys_clock_gives_a_period_too(self, checked):
        assert [each["rule"] for each in checked.failing("library_clock")] == ["period"]

    def test_a_second_loop_is_a_stage(self, checked):
        own = checked.after["second_loop"]
        assert (starts(own), own["phases"]["length"]) == ([6000], 10_000)
        assert [each["rule"] for each in checked.failing("second_loop")] == ["stage"]

    def test_work_that_comes_once_is_spread_over_the_run(self, checked):
        assert periods(checked.after["once"]) == [2000]
        assert [each["rule"] for each in checked.failing("once")] == ["phase"]

    def test_a_size_that_follows_the_rank_has_the_last_rank_measured(self, checked):
        assert checked.after["rank_product"]["slowest_rank"] == 3
        assert checked.failing("rank_product")

    def test_a_pipelines_last_stage_is_measured(self, checked):
        assert checked.after["pipeline"]["slowest_rank"] == 1
        assert checked.samples("pipeline") == (4096, 4096)
        assert checked.failing("pipeline")

    def test_the_slowest_rank_decides(self, checked):
        assert checked.after["last_rank"]["slowest_rank"] == 7
        assert checked.samples("last_rank") == (8 * 4096, 7 * 4096 + 16384)
        assert checked.failing("last_rank")


def test_a_virtual_tpu_has_samples_input_stages_and_epochs(tmp_path):
    checked = Checked(tmp_path, {"train": WHOLE_RUN_ON_A_TPU}, ON_A_TPU, "v5e-1")
    assert checked.samples("train") == (64, 64)
    assert (starts(checked.after["train"]), periods(checked.after["train"])) == ([500], [1000])
    assert {each["rule"] for each in checked.failing("train")} == {"stage", "input-bound"}


def test_a_virtual_tpu_times_a_loader_without_workers(tmp_path):
    checked = Checked(tmp_path, {"train": LOADING_ON_A_TPU}, ON_A_TPU, "v5e-1")
    (finding,) = checked.failing("train")
    assert (finding["rule"], sources(finding)[0]) == ("input-bound", "torch.ones(2).neg()")
    assert checked.before["train"]["ops"] == checked.after["train"]["ops"]


def test_a_virtual_tpu_measures_a_rank_that_does_more(tmp_path):
    checked = Checked(tmp_path, {"train": RANKS_ON_A_TPU}, "", "v5e-4")
    assert checked.after["train"]["slowest_rank"] == 3
    assert checked.failing("train")


def run(*stages, flops=1e9, edited=False, **search):
    condition = Location("train.py", 7, touched=edited)
    own = tuple(Stage(start, {"flops": cost}, condition) for start, cost in stages)
    phases = Phases(steps=256, stages=own, **{"length": 10_000} | search)
    return result(target="cpu", cost={"flops": flops}, phases=phases)


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [
        (run(), run((5000, 2e9)), [("regression", "stage")]),
        (run(), run((9990, 2e9)), []),
        (run((5000, 2e9)), run((1000, 2e9)), [("regression", "stage")]),
        (run((5000, 2e9)), run(), [("improvement", "stage")]),
        (run(), run((100, 1e9), flops=5e8), []),
        (run(), run((100, 1e9), flops=2e9), [("note", "flops")]),
        (run(unseen=300), run((5000, 2e9)), [("note", "not-reached")]),
        (run(unseen=300), run((5000, 2e9), edited=True), [("regression", "stage")]),
        (run((5000, 2e9)), run(unseen=300), [("note", "not-reached")]),
    ],
)
def test_a_stage_weighs_its_share_of_the_run(old, new, outcome):
    assert told(judge(old, new)) == outcome
