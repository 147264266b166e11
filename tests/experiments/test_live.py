"""An experiment from start to report, through a real worker, Kafka and the learner."""

import json

import pytest

from freshrank.schemas.errors import UserError
from freshrank.schemas.experiments import Arm
from freshrank.schemas.messages import Request
from freshrank.serving.arms import following_experiments
from freshrank.stores.experiment_reports import reports
from freshrank.stores.experiments import ExperimentStore
from freshrank.stores.models import LiveModel
from freshrank.streaming.learner import learning
from tests.api.workers import post, serving
from tests.learning.traffic import clicking_shop
from tests.streaming.pipeline import eventually, publish, send


def _feedback(answer, kind):
    ad = answer["items"][0]["ad"]
    return json.dumps({"request": answer["id"], "user": answer["user"], "ad": ad, "kind": kind})


def test_a_better_arm_wins(settings, cli):
    old, new = (publish(settings, clicking_shop()) for _ in range(2))

    def ask(users, round_):
        requests = [{"id": f"{round_}-{user}", "user": user, "n": 1} for user in users]
        batches = (requests[at : at + 100] for at in range(0, len(requests), 100))
        return [it for batch in batches for it in post(url, "/v1/recommend/batch", batch).json]

    with serving(cli) as url, learning(settings):
        assert "arm" not in ask([1], "before")[0]
        cli.json("experiments", "start", "x", f"a:model={old}", "b:weight=2,learn.serve=false")
        eventually(lambda: "arm" in ask([0], "probe")[0])
        first, second = (ask(range(600), round_) for round_ in (1, 2))
        assert [it["arm"] for it in first] == [it["arm"] for it in second]
        assert {(it["arm"], it["model"]) for it in first} == {("a", old), ("b", new)}
        assert "arm" not in ask([None], "anonymous")[0]
        cli.json("experiments", "stop")
        eventually(lambda: "arm" not in ask([0], "probe")[0])

        clicked = [it for it in first if it["user"] % (2 if it["arm"] == "b" else 5) == 0]
        lines = [_feedback(it, "impression") for it in first + second]
        lines += [_feedback(it, "click") for it in clicked * 2]
        send(settings, ["\n".join(lines).encode()], "feedback")
        eventually(lambda: sum(arm.clicks for arm in reports(settings)[0].arms) == len(clicked))

    [report] = cli.json("experiments", "report")
    assert (report["verdict"], report["winner"]) == ("winner", "b")
    for arm in report["arms"]:
        users, clicks = ([it["arm"] for it in own].count(arm["name"]) for own in (first, clicked))
        assert (arm["users"], arm["impressions"], arm["clicks"]) == (users, 2 * users, clicks)


def test_an_arm_that_cannot_load_leaves_everyone_outside(settings):
    publish(settings, clicking_shop())
    ExperimentStore(settings).start("x", [Arm("a"), Arm("b", model="v9-000000")])
    with following_experiments(settings, LiveModel(settings)) as arms:
        answers = arms.answer("topic", [Request(user, user) for user in range(20)])
    assert all(it.items and not it.arm for it in answers)


@pytest.mark.parametrize(
    ("name", "arms", "problem"),
    [
        ("x", [Arm("a")], "2 to 8 arms"),
        ("x/y", [Arm("a"), Arm("b")], "letters, digits"),
        ("x", [Arm("a"), Arm("a")], "same name"),
        ("x", [Arm("a"), Arm("b", settings={"interest.rule": "reference"})], "cannot differ"),
        ("x", [Arm("a"), Arm("b", settings={"fatigue.ad_cap": "many"})], "fatigue.ad_cap"),
        ("x", [Arm("a"), Arm("b", settings={"fatigue.purchase_factor": 0.5})], "notes no purchase"),
        ("x", [Arm("a"), Arm("b", settings={"fatigue.purchase_behavior": "fav"})], "cannot differ"),
        ("over", [Arm("a"), Arm("b")], "new name"),
    ],
)
def test_a_bad_plan_is_refused(bare_cli, name, arms, problem):
    store = ExperimentStore(bare_cli.settings)
    store.start("over", [Arm("a"), Arm("b")])
    with pytest.raises(UserError, match="is running"):
        store.start("next", [Arm("a"), Arm("b")])
    store.stop()
    with pytest.raises(UserError, match=problem):
        store.start(name, arms)
    assert [it.name for it in store.all()] == ["over"]
