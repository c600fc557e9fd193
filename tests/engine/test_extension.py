"""--cache extend, from night to night."""

import itertools

from evalgate.scripted import Reply
from tests.support import case


def test_nights_add_samples_and_a_drift_retires_the_older_ones(evalgate, api):
    answers, numbers = ["ok"], itertools.count()
    api.script = lambda request: Reply(f"{answers[0]} {next(numbers)}")
    evalgate.write(case(runs=2))
    evalgate.run()

    def night():
        api.reset()
        return evalgate.run("--cache", "extend", "--threshold", "0.8")

    first, second = night(), night()
    assert [run["source"] for run in first.runs] != [run["source"] for run in second.runs]
    assert sorted(str(run.get("paidBecause")) for run in second.runs) == ["None", "a fresh sample was due"]
    assert (len(api.requests), len({run["sample"] for run in first.runs + second.runs})) == (1, 3)
    assert night().cases["one"]["history"]["scores"] == [1, 1]

    answers[0] = "drifted"
    drifted = night()
    assert (drifted.code, len(api.requests)) == (1, 8)
    assert "Drift: fresh runs score 0.00, where recent ones scored 1.00." in " ".join(drifted.stdout.split())
    push = evalgate.run("--cache", "only", "--threshold", "0.8")
    assert (push.code, [(run["source"], run["score"]) for run in push.runs]) == (1, [("reused", 0)] * 2)

    answers[0] = "ok"
    recovered = night()
    assert (recovered.code, recovered.cases["one"]["drift"]) == (0, {"before": 0, "after": 1}), recovered
