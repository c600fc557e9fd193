from benchmarks.faults import campaign


def test_faults_give_the_fault_free_scores_or_an_honest_partial_and_leave_no_false_recording():
    tally = campaign([None] * 2, cases=3, runs=1, sandbox="process", seed=1, slow=False)
    assert tally.false_results == []
    assert tally.unscored_runs.total() <= tally.runs / 2
    assert len(tally.faults) >= 5
