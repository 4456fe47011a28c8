import pytest

from zapq import published
from zapq.report import compare


@pytest.fixture
def play(make_run):
    """Writes a run for each of the human-normalised `percents`."""

    def write(game, agent, percents, protocol="noops", **options):
        random, human = published.BASELINES[game]
        for seed, percent in enumerate(percents):
            score = random + (human - random) * percent / 100
            make_run(game, agent, seed, score, protocol=protocol, **options)

    return write


def rows(report, name):
    return report.tables[name].set_index("method").to_dict("index")


def noted(report, words):
    return any(words in note for note in report.notes)


def test_scores_are_normalised_and_aggregated(runs, make_run, play):
    # Pong runs from −20.7 at random to 14.6 for the human.
    make_run("pong", "a", 0, 14.6, protocol="noops")
    make_run("pong", "a", 1, -20.7, protocol="noops")
    play("qbert", "a", [20, 400])
    play("pong", "b", [10, 10])
    play("qbert", "b", [10, 10])
    report = compare(runs)
    a = rows(report, "atari-noops-aggregates")["a"]
    assert (a["median %"], a["IQM %"], a["optimality gap %"]) == pytest.approx((130, 60, 45))
    assert (a["median % low"], a["median % high"]) == pytest.approx((10, 250))
    chances = rows(report, "atari-noops-improvement")
    assert (chances["a"]["probability"], chances["b"]["probability"]) == pytest.approx((0.75, 0.25))
    assert noted(report, "fewer than 3 seeds")


def test_protocols_are_never_pooled_or_overlaid(runs, play):
    options = {"eval_every": 1_000_000}
    play("pong", "a", [10], "noops", **options)
    play("pong", "a", [90], "sticky", **options)
    play("pong", "a", [50], "sticky with frameskip=2", **options)
    play("pong", "a", [70], "sticky", max_episode_steps=500, **options)
    report = compare(runs)
    charts = {chart.name: chart for chart in report.charts}
    for name, percent, sources in [
        ("atari-noops", 10, {"nnablaRL"}),
        ("atari-sticky", 90, {"Dopamine"}),
        ("atari-sticky-with-frameskip-2", 50, set()),
        ("atari-sticky-max-episode-steps-500", 70, set()),
    ]:
        assert rows(report, f"{name}-aggregates")["a"]["median %"] == pytest.approx(percent)
        ours, *theirs = charts[f"{name}-curves-frames"].panels[0].lines
        assert ours.x.tolist() == [4e6, 8e6, 12e6]
        assert {line.style.label.split(", ")[1] for line in theirs} == sources
        assert all(source in charts[f"{name}-curves-frames"].footnote for source in sources)
        assert len(charts[f"{name}-curves-time"].legend) == 1
        assert (f"{name}-published" in report.tables) == bool(sources)


def test_earlier_snapshots_are_marked_wherever_they_are_pooled(runs, make_run):
    make_run("pong", "a", 0, 20.0, protocol="noops", evaluations=range(12), policy_steps=300)
    make_run("pong", "a", 1, 10.0, protocol="noops", evaluations=range(12))
    report = compare(runs)
    assert noted(report, "In 1 of 2 runs the score is that of an earlier snapshot")
    assert rows(report, "atari-noops-aggregates")["a"]["earlier snapshots"] == 1
    for chart in report.charts:
        assert ("best-snapshot" in chart.footnote) == ("curves" not in chart.name)

    alike = compare(runs, score="last10")
    assert rows(alike, "atari-noops-scores")["a"]["score"] == (2 + 11) / 2
    assert not noted(alike, "earlier snapshot")


def test_only_shared_games_are_aggregated_and_the_rest_is_named(runs, make_run, play):
    for game in ("alien", "boxing", "pong"):
        play(game, "a", [10])
        play(game, "b", [20], eval_every=200, eval_epsilon=0.05, n_step=len(game))
    play("qbert", "a", [9_000])
    play("pong", "begun", [30])
    make_run("tetris", "a", protocol="noops")
    make_run("qbert", "b", score="none", protocol="noops", folder="unplayed")
    report = compare(runs)
    overall = rows(report, "atari-noops-aggregates")
    assert {method: (row["games"], round(row["IQM %"])) for method, row in overall.items()} == {
        "a": (3, 10),
        "b": (3, 20),
    }
    for words in [
        "a score on them: qbert",
        "no human score: tetris",
        "begun (has 1 of 3)",
        "different numbers of frames",
        "different rates of random actions",
        "settings of b differ between games: n_step",
        "without a final evaluation, so in no score: runs/unplayed",
    ]:
        assert noted(report, words), words


def test_published_medians_are_over_the_same_games(runs, play):
    for game, percent in [("pong", 10), ("jamesbond", 500), ("boxing", 30)]:
        play(game, "a", [percent])
    table = compare(runs).tables["atari-noops-published"].set_index("published agent")
    # The Rainbow paper's table lacks James Bond.
    assert table.loc["rainbow, Hessel et al. (2018)", "a median %"] == pytest.approx(20)
    nature = table.loc["dqn, Mnih et al. (2015)"]
    assert nature["a median %"] == pytest.approx(30)
    # Between Pong's 112% and Boxing's 598% lies James Bond: 576.7 points, from 29 to 302.8.
    assert nature["its median %"] == pytest.approx(100 * (576.7 - 29) / (302.8 - 29))
    assert "best snapshot" in nature["its measure"]


def test_runs_too_short_for_the_published_curves_are_told_so(runs, make_run):
    make_run("pong", protocol="sticky")
    (chart,) = [c for c in compare(runs).charts if c.name == "atari-sticky-curves-frames"]
    first = published.curves().query("game == 'pong' and protocol == 'sticky'").frames_millions
    assert f"Published curves begin at {first.min()}M frames" in chart.caption


def test_a_published_curve_has_the_colour_of_the_same_agent(runs, make_run):
    make_run("pong", "munchausen", protocol="noops", eval_every=1_000_000)
    (chart,) = [c for c in compare(runs).charts if c.name == "atari-noops-curves-frames"]
    colours = {style.label: style.colour for style in chart.legend}
    assert colours["munchausen"] == colours["munchausen_dqn, nnablaRL"] != colours["dqn, nnablaRL"]


def test_a_suite_keeps_its_games_and_atari5_estimates_the_median(runs, play):
    for game in (*published.SUITES["atari5"], "pong"):
        play(game, "a", [99])
    row = rows(compare(runs, suite="atari5"), "atari-noops-aggregates")["a"]
    assert row["games"] == 5
    assert row["Atari-5 estimate %"] == pytest.approx(100**0.9653 - 1)


def test_progress_is_the_median_of_normalised_evaluations(runs, make_run):
    make_run("pong", protocol="sticky", evaluations=[-20.7, 14.6, 14.6, 0])
    make_run("boxing", protocol="sticky", evaluations=[0.1, 0.1, 24.1])
    points = compare(runs).tables["atari-sticky-progress"].query("statistic == 'Median'")
    assert points["frames"].tolist() == [400, 800, 1200]
    assert points["value"].tolist() == pytest.approx([0, 50, 150])


def test_of_many_methods_the_best_are_paired(runs, play):
    for number in range(14):
        play("pong", f"m{number}", [number])
    report = compare(runs)
    assert set(rows(report, "atari-noops-aggregates")) == {f"m{n}" for n in range(14)}
    assert set(report.tables["atari-noops-improvement"]["method"]) == {
        f"m{n}" for n in range(2, 14)
    }
    assert noted(report, "Only the 12 methods")
