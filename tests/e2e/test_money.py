from decimal import Decimal

from tests.support.projects import shell, write
from tests.support.server import calls, cut, finish, forever, http_error, silent

# A tenth of a cent a token, so that the figures are easy to follow.
PRICES = ("--set", "model.price.input=1000", "--set", "model.price.output=1000")


def costly(request):
    return calls(shell(f"echo {len(request.results)}"), usage=(1000, 100))


def test_a_cap_on_a_model_with_no_known_price_is_refused_before_any_request(project):
    assert project.run([], "--max-cost", "$2.50").ended("CONFIG").requests == []


def test_the_cap_stops_the_run_and_holds_until_someone_raises_it(project):
    stopped = project.run([forever(costly)], *PRICES, "--max-cost", "4", "--json").ended("SPEND_CAP")
    meta = stopped.json["error"]["meta"]
    assert (meta["cap"], meta["spent"], meta["reserved"], meta["unknown"]) == ("4", "3.3", "0", "0")
    assert Decimal(meta["next_estimate"]) > Decimal("0.7")
    assert sum("money cap is near" in text for text in stopped.requests[-1].user_texts) == 1

    project.resume("last", []).ended("SPEND_CAP")
    project.resume("last", [], "--max-cost", "9").ended("USAGE")
    project.resume("last", [finish()], "--max-cost", "9", "--by", "ops").ended()
    [_, raised] = [record for record in project.journal(stopped.session) if record["type"] == "cap"]
    assert (raised["previous"], raised["max_cost"], raised["by"], raised["lifts_stop"]) == (
        "4",
        "9",
        "ops",
        True,
    )


def test_the_next_step_at_the_cap_works_when_pasted(project):
    stopped = project.run([], *PRICES, "--max-cost", "0.10").ended("SPEND_CAP")
    project.paste(stopped.next_steps[0], [finish()]).ended()


def test_the_output_limit_is_lowered_to_the_money_that_is_left(project):
    [request] = project.run([finish()], *PRICES, "--max-cost", "3").ended().requests
    assert 0 < request.max_output_tokens < 3000 - len(request.raw) / 3


def test_a_refused_request_releases_its_money_but_a_lost_reply_keeps_it(project):
    ran = project.run([http_error(429), cut(finish())], *PRICES, "--max-cost", "3", "--json").ended(
        "SPEND_CAP"
    )
    assert (ran.json["error"]["meta"]["spent"], ran.json["error"]["meta"]["unknown"]) == ("0", "3")


def test_a_reservation_survives_a_kill_as_unknown(project):
    with project.start("run", "Go.", *PRICES, "--max-cost", "3", script=[silent()]) as running:
        running.server.wait_for_requests(1)
    assert project.resume("last", [], "--json").ended("SPEND_CAP").json["error"]["meta"]["unknown"] == "3"


def test_the_model_is_warned_once_as_the_iteration_cap_draws_near(project):
    ran = project.run([forever(costly)], "--max-iterations", "10").ended("MAX_ITERATIONS")
    assert [number for number, each in enumerate(ran.requests) if "cap is near" in each.last] == [8]


def test_the_fallback_takes_over_under_the_same_caps_and_is_named(project):
    script = [calls(write("a"), usage=(900, 100)), *[http_error(500)] * 6, forever(costly)]
    flags = ("--fallback-model", "openai-compatible/spare", *PRICES, "--max-cost", "4", "--json")
    ran = project.run(script, *flags).ended("SPEND_CAP")

    assert [request.body["model"] for request in ran.requests[-3:]] == ["scripted", "spare", "spare"]
    assert ran.json["model"] == "openai-compatible/spare"
    assert [usage["total_tokens"] for usage in ran.json["usage_by_model"].values()] == [1000, 2200]


def test_spent_credit_falls_back_at_once_but_a_bad_key_does_not(project):
    flags = ("--fallback-model", "openai-compatible/spare")
    project.run([http_error(402), finish()], *flags).ended()
    project.run([http_error(401)], *flags).ended("AUTH")
